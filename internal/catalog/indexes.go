package catalog

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/pg"
)

// UserIndexes returns a table's valid indexes that are no plan's, as the server prints them.
func UserIndexes(ctx context.Context, tx pgx.Tx, table string) ([]config.Index, error) {
	return pg.Rows[config.Index](ctx, tx, `
		SELECT quote_ident(relname), indisunique,
		       substr(pg_get_indexdef(indexrelid), 1 + length(format('CREATE %sINDEX %I ON %s ', CASE WHEN indisunique THEN 'UNIQUE ' END, relname, indrelid::regclass)))
		FROM pg_index JOIN pg_class ON oid = indexrelid
		WHERE indrelid = $1::regclass AND indisvalid AND relname !~ '^mqtd_m\d+_index_' ORDER BY relname`, table)
}
