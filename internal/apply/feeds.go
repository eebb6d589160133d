package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/feed"
	"github.com/mqtd/mqtd/internal/install"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/planner"
)

// feedPlan compares a config's inlets and feeds with the catalog.
type feedPlan struct {
	db      *pg.DB
	options Options
	// inlets and feeds are those in the catalog that no entry has claimed yet.
	inlets []catalog.Inlet
	feeds  []catalog.Feed
	// rehearsals repeat, within a trial, the changes that are planned so far.
	rehearsals []func(pgx.Tx) error
}

func newFeedPlan(ctx context.Context, db *pg.DB, installed bool, options Options) (p *feedPlan, err error) {
	p = &feedPlan{db: db, options: options}
	if installed {
		if p.inlets, err = catalog.Inlets(ctx, db); err == nil {
			p.feeds, err = catalog.Feeds(ctx, db)
		}
	}
	return p, err
}

func (p *feedPlan) rehearse(tx pgx.Tx) error {
	for _, change := range p.rehearsals {
		if err := change(tx); err != nil {
			return err
		}
	}
	return nil
}

// take removes an item from a list, and returns it or nil.
func take[T any](list *[]T, wanted func(T) bool) *T {
	i := slices.IndexFunc(*list, wanted)
	if i < 0 {
		return nil
	}
	item := (*list)[i]
	*list = slices.Delete(*list, i, i+1)
	return &item
}

func sameText(a, b string) bool { return slices.Equal(strings.Fields(a), strings.Fields(b)) }

func planEach[T any](kind string, entries []T, plan func(T) (Change, error)) (changes []Change, err error) {
	for _, entry := range entries {
		change, fault := plan(entry)
		if change.Kind = kind; fault != nil {
			err = errors.Join(err, fmt.Errorf("%s %s: %s", kind, change.Name, pg.Message(fault)))
		} else if change.Action != "" {
			changes = append(changes, change)
		}
	}
	return changes, err
}

func (p *feedPlan) planInlets(ctx context.Context, inlets []config.Inlet) ([]Change, error) {
	return planEach("inlet", inlets, func(wanted config.Inlet) (change Change, err error) {
		change.Name = wanted.Name
		relation, err := p.db.Resolve(ctx, wanted.Name)
		if err != nil {
			return change, err
		}
		if old := take(&p.inlets, func(inlet catalog.Inlet) bool { return inlet.Relation == relation }); old != nil {
			if columns, _ := planner.CleanQuery(wanted.Columns); !sameText(columns, old.Columns) {
				err = fmt.Errorf("it was created with the columns %q; keep that text here, and change its columns with ALTER TABLE", old.Columns)
			}
			return change, err
		}
		create, err := feed.InletMaker(ctx, p.db, wanted, true)
		if err != nil {
			return change, err
		}
		if err := install.Trial(ctx, p.db, 0, func(tx pgx.Tx, _ catalog.ID) error { return create(tx) }); err != nil {
			return change, err
		}
		p.rehearsals = append(p.rehearsals, create)
		change.Action, change.run = ActionCreate, func(ctx context.Context) error { return feed.CreateInlet(ctx, p.db, wanted, true) }
		return change, nil
	})
}

// planFeeds cannot try a feed that looks something up in a table that is yet to be created.
func (p *feedPlan) planFeeds(ctx context.Context, feeds []config.Feed, tables []Change) ([]Change, error) {
	return planEach("feed", feeds, func(wanted config.Feed) (change Change, err error) {
		change.Name = wanted.Name
		f, err := feed.Draft(ctx, p.db, wanted)
		if err != nil {
			return change, err
		}
		f.Applied, f.Published = true, true
		change.Action, change.run = ActionCreate, func(ctx context.Context) error { return feed.Create(ctx, p.db, f, wanted.Backfill) }
		if old := take(&p.feeds, func(old catalog.Feed) bool { return old.Name == f.Name }); old != nil {
			f.ID = old.ID
			change.Action, change.run = ActionAlter, func(ctx context.Context) error { return feed.Alter(ctx, p.db, f) }
			if change.Changed = config.Differing(
				config.Difference{Key: "query", Differs: f.Query != old.Query}, config.Difference{Key: "to", Differs: f.Target != old.Target},
				config.Difference{Key: "from", Differs: f.Source != "" && f.Source != old.Source}, config.Difference{Key: "on_error", Differs: f.OnError != old.OnError},
			); len(change.Changed) == 0 {
				return Change{}, nil
			}
		}
		// Trial ids are far above all real ones.
		const trialID = 2_000_000_000
		tried := *f
		if tried.ID == 0 {
			tried.ID = catalog.ID(trialID + len(p.rehearsals))
		}
		create := func(tx pgx.Tx) error { return feed.Install(ctx, tx, &tried) }
		err = install.Trial(ctx, p.db, 0, func(tx pgx.Tx, _ catalog.ID) error {
			if err := p.rehearse(tx); err != nil {
				return err
			}
			return create(tx)
		})
		if pg.Code(err) == pgerrcode.UndefinedTable && p.awaitsTable(ctx, f, tables) {
			return change, nil
		} else if err == nil {
			p.rehearsals = append(p.rehearsals, create)
		}
		return change, err
	})
}

// awaitsTable tells whether a feed's query mentions a table that is yet to be created.
func (p *feedPlan) awaitsTable(ctx context.Context, f *catalog.Feed, tables []Change) bool {
	mentions, _ := planner.Mentions(f.Query) // Drafting it has parsed the query.
	return slices.ContainsFunc(tables, func(c Change) bool {
		name, err := p.db.ParseName(ctx, c.Name)
		return err == nil && c.Action == ActionCreate && mentioned(mentions, name)
	})
}

// drops returns the changes that prune feeds, and those that prune inlets.
func (p *feedPlan) drops() (feeds, inlets []Change) {
	for _, f := range p.feeds {
		if p.options.Prune && f.Applied && f.Published {
			feeds = append(feeds, Change{Action: ActionDrop, Kind: "feed", Name: f.Name, run: func(ctx context.Context) error {
				return feed.Drop(ctx, p.db, &f, p.options.Force)
			}})
		}
	}
	for _, inlet := range p.inlets {
		if p.options.Prune && inlet.Applied {
			inlets = append(inlets, Change{Action: ActionDrop, Kind: "inlet", Name: inlet.Name, run: func(ctx context.Context) error {
				return feed.DropInlet(ctx, p.db, &inlet)
			}})
		}
	}
	return feeds, inlets
}
