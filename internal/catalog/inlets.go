package catalog

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/pg"
)

// Inlet is a table that keeps no rows.
type Inlet struct {
	ID ID
	// Relation is quoted and qualified.
	Relation string
	config.Inlet
	Applied bool
}

// Inlets reads all inlets, in the order of their names.
func Inlets(ctx context.Context, q pg.Querier) ([]Inlet, error) {
	return pg.Rows[Inlet](ctx, q, `
		SELECT id, (pg_catalog.pg_identify_object('pg_catalog.pg_class'::regclass, relation, 0)).identity, relation::text, columns, applied
		FROM mqtd_internal.inlets JOIN pg_catalog.pg_class ON oid = relation ORDER BY 2`)
}

// InsertInlet records an inlet.
func InsertInlet(ctx context.Context, tx pgx.Tx, name pg.Name, columns string, applied bool) error {
	_, err := tx.Exec(ctx, "INSERT INTO mqtd_internal.inlets (id, relation, columns, applied) VALUES (mqtd_internal.id_for_inlet($1), $1, $2, $3)", name.String(), columns, applied)
	return err
}

// DroppedInlets finds the inlets whose tables are gone. On a standby it finds none.
func DroppedInlets(ctx context.Context, q pg.Querier) ([]ID, error) {
	return pg.Column[ID](ctx, q, `
		SELECT id FROM mqtd_internal.inlets WHERE NOT EXISTS (SELECT FROM pg_catalog.pg_class WHERE oid = relation) AND NOT pg_catalog.pg_is_in_recovery()`)
}

// ForgetInlets takes inlets out of mqtd's own tables.
func ForgetInlets(ctx context.Context, tx pgx.Tx, ids ...ID) error {
	_, err := tx.Exec(ctx, "DELETE FROM mqtd_internal.inlets WHERE id = ANY ($1)", Numbers(ids))
	return err
}

// InletsOf returns the OIDs of the inlets that a view reads.
func InletsOf(ctx context.Context, tx pgx.Tx, view string) ([]uint32, error) {
	return pg.Column[uint32](ctx, tx, "SELECT relation::oid FROM mqtd_internal.inlets WHERE relation IN (SELECT relation FROM mqtd_internal.relations_of($1))", view)
}

// ReadersOfInlet returns the names of the MQTs that read an inlet.
func ReadersOfInlet(ctx context.Context, tx pgx.Tx, inlet *Inlet) ([]string, error) {
	return pg.Column[string](ctx, tx, "SELECT name FROM mqtd_internal.sources JOIN mqtd_internal.names ON id = mqt WHERE relation = $1::regclass", inlet.Relation)
}
