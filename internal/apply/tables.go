package apply

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/lifecycle"
	"github.com/mqtd/mqtd/internal/pg"
)

// tablePlan compares a config's tables with the catalog. It knows a table by its quoted, qualified name.
type tablePlan struct {
	db      *pg.DB
	all     catalog.MQTs
	options Options
	entries []*entry
	named   map[string]*entry
	// rehearse creates, within a trial, the inlets that the plan will have created by then.
	rehearse func(pgx.Tx) error
}

// planTables returns the changes that create and alter tables, and those that drop them.
func planTables(ctx context.Context, db *pg.DB, all catalog.MQTs, tables []config.Table, options Options,
	rehearse func(pgx.Tx) error,
) (changes, drops []Change, err error) {
	p := &tablePlan{db: db, all: all, options: options, rehearse: rehearse, named: map[string]*entry{}}
	var faults []error
	for _, table := range tables {
		faults = append(faults, entryError(table.Name, p.add(ctx, table)))
	}
	if err := errors.Join(faults...); err != nil {
		return nil, nil, err
	}
	for _, e := range p.entries {
		faults = append(faults, entryError(e.wanted.Name, p.compare(ctx, e)))
	}
	if err := errors.Join(faults...); err != nil {
		return nil, nil, err
	}
	if err := p.tryAll(ctx); err != nil {
		return nil, nil, err
	}
	var relations []string
	for _, e := range p.entries {
		relations = append(relations, e.relation)
		for _, loss := range e.Losses() {
			db.Notice("rebuilding " + e.wanted.Name + " loses " + loss)
		}
	}
	ordered, cycle := catalog.Walk(relations, p.needs)
	if cycle != nil {
		return nil, nil, p.cycleError(cycle)
	}
	for _, relation := range ordered {
		if e := p.named[relation]; e != nil && e.action != "" {
			changes = append(changes, Change{e.action, "table", e.wanted.Name, e.changed, func(ctx context.Context) error { return p.run(ctx, e) }})
		}
	}
	indexes, err := p.ownIndexes(ctx)
	if changes = append(changes, indexes...); err == nil && options.Prune {
		drops, err = p.prune(ctx)
	}
	return changes, drops, err
}

// entryError words the error at once, since only one of several joined ones would be.
func entryError(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("table %s: %s", name, pg.Message(err))
}

func (p *tablePlan) relationsOf(ids []catalog.ID) (relations []string) {
	for _, id := range ids {
		if m := p.all.ByID(id); m != nil {
			relations = append(relations, m.Relation)
		}
	}
	return relations
}

func (p *tablePlan) existing(relation string) *catalog.MQT {
	if i := slices.IndexFunc(p.all, func(m *catalog.MQT) bool { return m.Published && m.Relation == relation }); i >= 0 {
		return p.all[i]
	}
	return nil
}

// needs lists what a table will read or wait for once the plan has run.
func (p *tablePlan) needs(relation string) []string {
	if e := p.named[relation]; e != nil {
		return slices.Concat(e.reads, e.waitsFor)
	} else if m := p.existing(relation); m != nil {
		return p.relationsOf(slices.Concat(m.Reads, m.WaitsFor))
	}
	return nil
}

func (p *tablePlan) cycleError(cycle []string) error {
	names := slices.Clone(cycle)
	for i, relation := range cycle {
		if e := p.named[relation]; e != nil {
			names[i] = e.wanted.Name
		}
	}
	return catalog.CycleError(names)
}

func (p *tablePlan) run(ctx context.Context, e *entry) error {
	if e.action == ActionCreate {
		_, err := e.Build(ctx, p.db)
		return err
	}
	// An earlier change may have replaced a table that this one reads or waits for.
	all, err := catalog.Load(ctx, p.db)
	if err != nil {
		return err
	}
	m, err := all.Find(ctx, p.db, e.relation)
	if err == nil {
		_, err = lifecycle.Alter(ctx, p.db, all, m, e.wanted, p.options.Force)
	}
	return err
}

// prune drops, from the top down, the tables that Apply created and the config no longer has.
func (p *tablePlan) prune(ctx context.Context) (drops []Change, err error) {
	doomed := slices.DeleteFunc(p.all.InOrder(p.all), func(m *catalog.MQT) bool {
		return !m.Published || !m.Applied || m.Relation == "" || p.named[m.Relation] != nil
	})
	staying := slices.Sorted(maps.Keys(p.named))
	for _, m := range p.all {
		if m.Published && p.named[m.Relation] == nil && !slices.Contains(doomed, m) {
			staying = append(staying, m.Relation)
		}
	}
	var faults []error
	for _, m := range slices.Backward(doomed) {
		faults = append(faults, entryError(m.Name, p.checkDrop(ctx, m, staying)))
		drops = append(drops, Change{Action: ActionDrop, Kind: "table", Name: m.Name, run: func(ctx context.Context) error {
			all, err := catalog.Load(ctx, p.db)
			if err != nil {
				return err
			}
			if m := all.ByID(m.ID); m != nil {
				_, err = lifecycle.Drop(ctx, p.db, all, m, false, p.options.Force)
			}
			return err
		}})
	}
	return drops, errors.Join(faults...)
}

func (p *tablePlan) checkDrop(ctx context.Context, m *catalog.MQT, staying []string) error {
	if m.HoldsHistory() && !p.options.Force {
		return errors.New("it holds history that cannot be recomputed; pass --force to prune it")
	}
	var above []catalog.Dependant
	err := p.db.Do(ctx, pg.Transaction{LockTimeout: pg.Patiently, Concerns: m.ID}, func(tx pgx.Tx) (err error) {
		above, err = catalog.Dependants(ctx, tx, m.Place())
		return err
	})
	if err != nil {
		return err
	}
	users := slices.DeleteFunc(slices.Clone(staying), func(relation string) bool { return !slices.Contains(p.needs(relation), m.Relation) })
	for _, d := range above {
		if d.MQT == 0 {
			users = append(users, d.What)
		}
	}
	if len(users) > 0 {
		return fmt.Errorf("it cannot be pruned while %s needs it; put its entry back, or change that first", strings.Join(users, " and "))
	}
	return nil
}
