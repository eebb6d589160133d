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
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/planner"
)

// tryAll defines each new or rebuilt table in a transaction that it rolls back, and so learns what
// it reads. An entry that needs another's change is tried again once that one has passed.
func (p *tablePlan) tryAll(ctx context.Context) error {
	for {
		var faults []error
		var waiting []string
		awaited, progress := map[string][]string{}, false
		for _, e := range p.entries {
			if e.tried {
				continue
			}
			p.db.Step("checking " + e.wanted.Name)
			awaits, err := p.try(ctx, e)
			switch {
			case ctx.Err() != nil:
				return context.Cause(ctx)
			case len(awaits) > 0:
				waiting, awaited[e.relation] = append(waiting, e.relation), awaits
			case err != nil:
				faults = append(faults, entryError(e.wanted.Name, err))
			default:
				e.tried, progress = true, true
			}
		}
		if !progress {
			if _, cycle := catalog.Walk(waiting, func(relation string) []string { return awaited[relation] }); cycle != nil {
				faults = append(faults, p.cycleError(cycle))
			}
			return errors.Join(faults...)
		}
	}
}

// try returns the untried entries that an entry reads, if it reads any.
func (p *tablePlan) try(ctx context.Context, e *entry) (awaits []string, err error) {
	var concerns catalog.ID
	if e.old != nil {
		concerns = e.old.ID
	}
	resolved := false
	err = install.Trial(ctx, p.db, concerns, func(tx pgx.Tx, id catalog.ID) error {
		if err := p.rehearse(tx); err != nil {
			return err
		}
		if err := pg.Run(ctx, tx, p.standIns(e)...); err != nil {
			return err
		}
		err := e.Try(ctx, tx, p.all, id, func(reads []string) (bool, error) {
			e.reads, resolved = reads, true
			awaits = slices.DeleteFunc(slices.Clone(reads), func(relation string) bool { return p.named[relation] == nil || p.named[relation].tried })
			return len(awaits) == 0, p.checkLowers(e)
		})
		if err != nil || len(awaits) > 0 {
			return err
		}
		if err := e.TryIndexes(ctx, tx, id, e.given.Indexes); err != nil {
			return err
		}
		return tx.QueryRow(ctx, `
			WITH lists AS (
			  SELECT attrelid, string_agg(concat(quote_ident(attname), ' ', format_type(atttypid, atttypmod),
			                                     ' COLLATE ' || nullif(attcollation, 0)::regcollation), ', ' ORDER BY attnum) AS list
			  FROM pg_attribute WHERE attrelid IN ($1::regclass, to_regclass($2)) AND attnum > 0 AND NOT attisdropped GROUP BY attrelid)
			SELECT coalesce(nullif(list, (SELECT list FROM lists WHERE attrelid = to_regclass($2) AND NOT $3::boolean)), '')
			FROM lists WHERE attrelid = $1::regclass`,
			id.QueryView(), e.relation, e.old != nil && e.old.Realtime && !e.given.Realtime).Scan(&e.columns)
	})
	// A query that the server refuses may need a table, or a column, that another entry has yet to make.
	if err != nil && !resolved {
		for _, other := range p.entries {
			if !other.tried && mentioned(e.mentions, other.name) && (other.old == nil || other != e) {
				awaits = append(awaits, other.relation)
			}
		}
	}
	return awaits, err
}

// checkLowers is needed because a stand-in does not show that its entry is real-time.
func (p *tablePlan) checkLowers(e *entry) error {
	for _, relation := range e.reads {
		if lower := p.named[relation]; lower != nil && lower.given.Realtime && e.given.Refresh != config.RefreshDeferred {
			return fmt.Errorf("refresh: %s cannot read the real-time table %s, which changes without being written; use realtime", e.given.Refresh, lower.given.Name)
		}
	}
	return nil
}

// mentioned tells whether one of some names in a query may stand for a table.
func mentioned(mentions []planner.Table, table pg.Name) bool {
	return slices.ContainsFunc(mentions, func(name planner.Table) bool {
		return name.Name == table.Relation && (name.Schema == "" || name.Schema == table.Schema)
	})
}

// standIns create an empty table for each new or reshaped one that an entry's query may read.
// One too many does no harm.
func (p *tablePlan) standIns(e *entry) (statements []string) {
	for _, other := range p.entries {
		if !other.tried || other.columns == "" || !mentioned(e.mentions, other.name) {
			continue
		}
		if other.old != nil {
			statements = append(statements, "ALTER TABLE "+other.relation+" RENAME TO "+other.old.ID.SetAsideName())
		}
		statements = append(statements, "CREATE TABLE "+other.relation+" ("+other.columns+")")
	}
	return statements
}
