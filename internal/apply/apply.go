// Package apply makes a database match a config file.
package apply

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/install"
	"github.com/mqtd/mqtd/internal/lifecycle"
	"github.com/mqtd/mqtd/internal/pg"
)

// Options say how far Apply may go.
type Options struct {
	// DryRun only plans. Prune drops what Apply created and the config no longer has.
	// Force allows history to be lost, and a published table to be rebuilt.
	DryRun, Prune, Force bool
	// Planned, if set, hears the plan before any of it runs.
	Planned func([]Change)
}

// Action is what a Change does.
type Action string

// The actions.
const (
	ActionCreate Action = "create"
	// ActionAlter changes only the catalog, and ActionRebuild loads a new table and swaps it in.
	ActionAlter   Action = "alter"
	ActionRebuild Action = "rebuild"
	ActionDrop    Action = "drop"
	// ActionIndex builds the indexes that a table lacks on its sources.
	ActionIndex Action = "index"
)

// Change is one step of a plan.
type Change struct {
	Action Action `json:"action"`
	// Kind is what it changes: a table, a feed or an inlet.
	Kind string `json:"kind"`
	Name string `json:"name"`
	// Changed names the keys that differ.
	Changed []string `json:"changed,omitempty"`

	run func(context.Context) error
}

func (c Change) String() string {
	text := fmt.Sprintf("%s %s %s", c.Action, c.Kind, c.Name)
	if len(c.Changed) > 0 {
		text += " (" + strings.Join(c.Changed, ", ") + ")"
	}
	return text
}

// Apply makes the database match a config, and returns the changes that it made or, in a dry run,
// would make. It tries every entry before it changes anything. Applies take turns, and each uses
// up to four connections.
func Apply(ctx context.Context, db *pg.DB, wanted config.Config, options Options) ([]Change, error) {
	ctx, unlock, err := catalog.HoldApplyLock(ctx, db)
	if err != nil {
		return nil, err
	}
	defer unlock()
	changes, err := planChanges(ctx, db, wanted, options)
	if err != nil {
		return nil, err
	}
	if options.Planned != nil {
		options.Planned(changes)
	}
	if options.DryRun {
		return changes, nil
	}
	for i, change := range changes {
		if err := change.run(ctx); err != nil {
			return changes[:i], fmt.Errorf("%s: %w", change, err)
		}
	}
	return changes, nil
}

// planChanges lists the changes of every kind, in the order in which they run. Drops come last,
// so that a failed load has cost nothing.
func planChanges(ctx context.Context, db *pg.DB, wanted config.Config, options Options) ([]Change, error) {
	if len(wanted.Tables)+len(wanted.Feeds)+len(wanted.Inlets) > 0 && !options.DryRun {
		if err := install.Shared(ctx, db, install.Options{}); err != nil {
			return nil, err
		}
	}
	var all catalog.MQTs
	installed, err := install.Open(ctx, db)
	if installed && !options.DryRun {
		all, err = lifecycle.Open(ctx, db)
	} else if installed && err == nil {
		all, err = catalog.Load(ctx, db)
	}
	if err != nil {
		return nil, err
	}
	p, err := newFeedPlan(ctx, db, installed, options)
	if err != nil {
		return nil, err
	}
	inlets, err := p.planInlets(ctx, wanted.Inlets)
	if err != nil {
		return nil, err
	}
	tables, droppedTables, err := planTables(ctx, db, all, wanted.Tables, options, p.rehearse)
	if err != nil {
		return nil, err
	}
	feeds, err := p.planFeeds(ctx, wanted.Feeds, tables)
	if err != nil {
		return nil, err
	}
	indexes, err := planIndexes(ctx, db, all, wanted.Tables, tables)
	droppedFeeds, droppedInlets := p.drops()
	return slices.Concat(inlets, tables, feeds, indexes, droppedFeeds, droppedTables, droppedInlets), err
}
