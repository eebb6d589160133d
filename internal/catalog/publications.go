package catalog

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/pg"
)

// OpenPublications returns the publications that would take in a new hidden table, or one in a schema, and that the user has not accepted.
func OpenPublications(ctx context.Context, q pg.Querier, schema string) ([]string, error) {
	open, err := pg.Column[string](ctx, q, `
		SELECT pubname FROM pg_catalog.pg_publication
		WHERE puballtables OR oid IN (
		  SELECT pnpubid FROM pg_catalog.pg_publication_namespace JOIN pg_catalog.pg_namespace ON pg_namespace.oid = pnnspid WHERE nspname IN ('mqtd_internal', $1))
		ORDER BY 1`, schema)
	if err != nil || len(open) == 0 {
		return nil, err
	}
	var recorded bool
	if err := q.QueryRow(ctx, "SELECT pg_catalog.to_regclass('mqtd_internal.accepted_publications') IS NOT NULL").Scan(&recorded); err != nil || !recorded {
		return open, err
	}
	return pg.Column[string](ctx, q, "SELECT pg_catalog.unnest($1::name[]) EXCEPT TABLE mqtd_internal.accepted_publications ORDER BY 1", open)
}

// AcceptPublications records that the user has said to go on under the publications that there are.
func AcceptPublications(ctx context.Context, tx pgx.Tx) error {
	return pg.Run(ctx, tx, "INSERT INTO mqtd_internal.accepted_publications SELECT pubname FROM pg_publication ON CONFLICT DO NOTHING")
}

// PublicationsOf returns the publications that send a table's changes.
func PublicationsOf(ctx context.Context, q pg.Querier, table string) ([]string, error) {
	return pg.Column[string](ctx, q, `
		SELECT pubname FROM pg_catalog.pg_publication, pg_catalog.pg_get_publication_tables(pubname) WHERE relid = $1::regclass ORDER BY 1`, table)
}
