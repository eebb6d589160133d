package summary

import (
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/migrations"
	"github.com/mqtd/mqtd/planner"
	"github.com/mqtd/mqtd/planner/schema"
)

// trial runs work in a transaction that it rolls back, with mqtd's schemas there and an ID to spare.
func trial(ctx context.Context, db *pg.DB, concerns catalog.ID, work func(pgx.Tx, catalog.ID) error) error {
	return db.Do(ctx, pg.Transaction{Rollback: true, Concerns: concerns}, func(tx pgx.Tx) error {
		var installed bool
		if err := tx.QueryRow(ctx, "SELECT to_regclass('mqtd_internal.mqts') IS NOT NULL").Scan(&installed); err != nil {
			return err
		}
		if !installed {
			if err := migrations.Borrow(ctx, tx); err != nil {
				return err
			}
		}
		var id catalog.ID
		if err := tx.QueryRow(ctx, "SELECT nextval('mqtd_internal.mqts_id_seq')").Scan(&id); err != nil {
			return err
		}
		return work(tx, id)
	})
}

// assessment says why a query would not be incremental.
type assessment struct {
	reason string
	// unowned is set if the reason is a source that belongs to another role.
	unowned bool
}

// foresight is a catalog in which some materialized views are already MQTs.
type foresight struct {
	*catalog.Reader
	adopted []pg.Name
}

func (f foresight) Relation(ctx context.Context, schemaName, name string) (*schema.Relation, error) {
	relation, err := f.Reader.Relation(ctx, schemaName, name)
	if err == nil && slices.Contains(f.adopted, pg.Name{Schema: schemaName, Relation: name}) {
		relation.Uncapturable = ""
	}
	return relation, err
}

// assess plans an MQT's query view as if some materialized views were tables, and installs nothing.
func assess(ctx context.Context, tx pgx.Tx, m *catalog.MQT, adopted []pg.Name) (assessment, error) {
	reader := catalog.NewReader(tx, m.ID).Under(m.Settings)
	request, err := reader.Request(ctx, m.ID.Object("query"))
	if err != nil {
		return assessment{}, err
	}
	if len(request.Columns) == 0 {
		return assessment{}, errNoColumns
	}
	request.Prefix, request.Table, request.Lookups, request.InsertsOnly = m.ID.Prefix(), m.Stored, m.Realtime, m.InsertsOnly
	plan, err := planner.Build(ctx, foresight{reader, adopted}, request)
	if unsupported := (*planner.Unsupported)(nil); errors.As(err, &unsupported) {
		return assessment{reason: unsupported.Reason}, nil
	} else if err != nil {
		return assessment{}, err
	}
	for _, source := range plan.Sources {
		owners, err := pg.Column[string](ctx, tx, `
			SELECT format('%s belongs to %s', oid::regclass, relowner::regrole) FROM pg_class
			WHERE oid = $1 AND NOT pg_has_role(relowner, 'USAGE')`, source.Relation.OID)
		if err != nil {
			return assessment{}, err
		} else if len(owners) > 0 {
			return assessment{owners[0] + ", and only its owner may capture its changes", true}, nil
		}
	}
	return assessment{}, planned{MQT: m, plan: plan}.checkInline()
}
