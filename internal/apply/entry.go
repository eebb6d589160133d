package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/install"
	"github.com/mqtd/mqtd/internal/lifecycle"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/planner"
)

// entry is a table of the config, and what it takes to make the database match it.
type entry struct {
	lifecycle.Blueprint
	// given is the entry in the file, and wanted the same as Alter takes it: without its query, if that stays.
	given, wanted config.Table
	name          pg.Name
	// mentions are the names that its query has in the place of relations.
	mentions []planner.Table
	relation string
	// old is nil if there is no such MQT yet.
	old *catalog.MQT
	// action is empty if nothing differs.
	action  Action
	changed []string
	// reads and waitsFor are what it will, by their qualified names.
	reads, waitsFor []string
	// columns is its column list, once it has passed its trial. It stays empty if the table has those columns now.
	columns string
	tried   bool
}

// locate gives a name that need not exist yet the spelling of catalog.MQT.Relation.
func (p *tablePlan) locate(ctx context.Context, text string) (name pg.Name, relation string, err error) {
	if name, err = p.db.ParseName(ctx, text); err == nil {
		relation, err = pg.Spell(ctx, p.db, name)
	}
	return name, relation, err
}

func (p *tablePlan) add(ctx context.Context, table config.Table) (err error) {
	if err := install.CheckOptions(table); err != nil {
		return err
	}
	if table.Query, err = planner.CleanQuery(table.Query); err != nil {
		return err
	}
	e := &entry{given: table, wanted: table}
	if e.mentions, err = planner.Mentions(table.Query); err != nil {
		return err
	}
	if e.name, e.relation, err = p.locate(ctx, table.Name); err != nil {
		return err
	}
	if earlier := p.named[e.relation]; earlier != nil {
		return fmt.Errorf("the entry %s names the same table; remove one", earlier.wanted.Name)
	}
	e.old, p.named[e.relation], p.entries = p.existing(e.relation), e, append(p.entries, e)
	return nil
}

// compare finds an entry's action, and its blueprint if it needs building.
func (p *tablePlan) compare(ctx context.Context, e *entry) (err error) {
	for _, name := range e.given.DependsOn {
		_, relation, err := p.locate(ctx, name)
		if err != nil {
			return err
		}
		if p.named[relation] == nil {
			m, err := p.all.Find(ctx, p.db, name)
			if err != nil {
				return fmt.Errorf("depends_on: %w", err)
			}
			relation = m.Relation
		}
		e.waitsFor = append(e.waitsFor, relation)
	}
	if e.old == nil {
		e.Blueprint, err = lifecycle.Creation(ctx, p.db, e.given)
		e.action, e.Applied = ActionCreate, true
		return err
	}
	if same, err := p.sameQuery(ctx, e); err != nil {
		return err
	} else if same {
		e.wanted.Query = ""
	}
	settings, err := lifecycle.AlteredSettings(ctx, p.db, e.old, e.wanted)
	if err != nil {
		return err
	}
	structural := lifecycle.StructuralChanges(e.old, e.wanted, settings)
	e.changed = slices.Concat(structural, lifecycle.TimingChanges(e.old, e.wanted, lifecycle.SameSet(e.waitsFor, p.relationsOf(e.old.WaitsFor))))
	if len(structural) > 0 {
		e.action = ActionRebuild
		if e.Blueprint, err = lifecycle.Replacement(ctx, p.db, e.old, e.wanted, settings, p.options.Force); err == nil {
			e.mentions, err = planner.Mentions(e.Query())
		}
		return err
	}
	if e.reads, e.tried = p.relationsOf(e.old.Reads), true; len(e.changed) > 0 {
		e.action = ActionAlter
	}
	return nil
}

// sameQuery has the server compare, so that layout and comments make no difference.
func (p *tablePlan) sameQuery(ctx context.Context, e *entry) (same bool, err error) {
	unchanged := e.given.Query == e.old.Query
	if unchanged && !e.old.Broken {
		return true, nil
	}
	settings, err := lifecycle.AlteredSettings(ctx, p.db, e.old, e.given)
	if err != nil {
		return false, err
	}
	err = install.Trial(ctx, p.db, e.old.ID, func(tx pgx.Tx, id catalog.ID) error {
		if err := install.CreateQueryView(ctx, tx, &catalog.MQT{ID: id, Table: e.given, Settings: settings}); err != nil {
			return errors.Join(errInvalidQuery, err)
		}
		if e.old.Broken {
			return nil
		}
		return tx.QueryRow(ctx, "SELECT mqtd_internal.query_text($1) = mqtd_internal.query_text($2)", id.QueryView(), e.old.ID.QueryView()).Scan(&same)
	})
	if errors.Is(err, errInvalidQuery) && unchanged {
		// The file is not at fault, and the other entries should not suffer.
		p.db.Notice(e.old.Name + " stays broken: something that its query reads was dropped")
		return true, nil
	} else if errors.Is(err, errInvalidQuery) {
		// It may need another entry's change first. If not, its trial says what is wrong.
		return false, nil
	}
	return same, err
}

var errInvalidQuery = errors.New("the server refuses the query")
