package summary

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/internal/sqltext"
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
			if _, cycle := inOrder(waiting, func(relation string) []string { return awaited[relation] }); cycle != nil {
				faults = append(faults, p.cycleError(cycle))
			}
			return errors.Join(faults...)
		}
	}
}

// try returns the untried entries that an entry reads, if it reads any.
func (p *tablePlan) try(ctx context.Context, e *entry) (awaits []string, err error) {
	m, err := e.draft()
	if err != nil {
		return nil, err
	}
	err = trial(ctx, p.db, e.replaces.id(), func(tx pgx.Tx, id catalog.ID) (err error) {
		m.ID = id
		if err := p.rehearse(tx); err != nil {
			return err
		}
		if err := pg.Run(ctx, tx, p.standIns(e)...); err != nil {
			return err
		}
		if err := createQueryView(ctx, tx, m); err != nil {
			return err
		}
		if e.reads, err = pg.Column[string](ctx, tx,
			"SELECT relation::regclass::text FROM mqtd_internal.relations_of($1) WHERE NOT inlined", id.Object("query")); err != nil {
			return err
		}
		awaits = slices.DeleteFunc(slices.Clone(e.reads), func(relation string) bool { return p.named[relation] == nil || p.named[relation].tried })
		if len(awaits) > 0 {
			return nil
		}
		for _, relation := range e.reads {
			if lower := p.named[relation]; lower != nil && lower.table.Realtime && m.Inline() {
				return fmt.Errorf("refresh: %s cannot read the real-time table %s, which changes without being written; use realtime", m.Refresh, lower.wanted.Name)
			}
		}
		if _, err := e.define(ctx, tx, p.all, m); err != nil {
			return err
		}
		return tx.QueryRow(ctx, `
			WITH lists AS (
			  SELECT attrelid, string_agg(concat(quote_ident(attname), ' ', format_type(atttypid, atttypmod),
			                                     ' COLLATE ' || nullif(attcollation, 0)::regcollation), ', ' ORDER BY attnum) AS list
			  FROM pg_attribute WHERE attrelid IN ($1::regclass, to_regclass($2)) AND attnum > 0 AND NOT attisdropped GROUP BY attrelid)
			SELECT coalesce(nullif(list, (SELECT list FROM lists WHERE attrelid = to_regclass($2) AND NOT $3::boolean)), '')
			FROM lists WHERE attrelid = $1::regclass`,
			id.Object("query"), e.relation, e.old != nil && e.old.Realtime && !m.Realtime).Scan(&e.columns)
	})
	if missing := p.named[p.missingRelation(ctx, m, err)]; missing != nil && !missing.tried {
		return []string{missing.relation}, nil
	}
	return awaits, err
}

// standIns create an empty table for each new or reshaped one that an entry's query may read.
// One too many does no harm.
func (p *tablePlan) standIns(e *entry) (statements []string) {
	query := strings.ToLower(strings.ReplaceAll(e.table.Query, `""`, `"`))
	for _, other := range p.entries {
		if !other.tried || other.columns == "" || !strings.Contains(query, strings.ToLower(other.name.Relation)) {
			continue
		}
		if other.old != nil {
			statements = append(statements, "ALTER TABLE "+other.relation+" RENAME TO "+sqltext.Ident("mqtd_"+other.old.ID.Prefix()+"_tried"))
		}
		statements = append(statements, "CREATE TABLE "+other.relation+" ("+other.columns+")")
	}
	return statements
}

var leadingName = regexp.MustCompile(`^(?:(?:"[^"]*")+|[\w$\x{80}-\x{10FFFF}]+)(?:\s*\.\s*(?:(?:"[^"]*")+|[\w$\x{80}-\x{10FFFF}]+))?`)

// missingRelation reads the name at which the server found no table in an MQT's query, or returns "".
func (p *tablePlan) missingRelation(ctx context.Context, m *catalog.MQT, err error) string {
	refusal := (*pgconn.PgError)(nil)
	if !errors.As(err, &refusal) || refusal.Code != pgerrcode.UndefinedTable {
		return ""
	}
	statement := []rune("CREATE OR REPLACE VIEW " + m.ID.Object("query") + " AS " + m.Query)
	if refusal.Position < 1 || int(refusal.Position) > len(statement) {
		return ""
	}
	_, relation, _ := p.locate(ctx, leadingName.FindString(string(statement[refusal.Position-1:]))) // What is no name is no entry's.
	return relation
}
