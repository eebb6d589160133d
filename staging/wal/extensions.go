package wal

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/pg"
)

// extension is one that diverts the writes to a table into other tables, so that the WAL has none under the table's name.
type extension struct {
	// catalog lists the extension's tables, and lists is a condition on a row of it and a source's relation.
	catalog, lists string
	// firesTriggers tells whether triggers on such a table see its writes.
	firesTriggers bool
	// refusal follows the table's name.
	refusal string
}

var extensions = []extension{{
	catalog: "pg_catalog.pg_dist_partition",
	lists:   "logicalrelid = relation",
	refusal: "is a Citus table, whose writes go to its shards, where mqtd cannot capture them; use --method complete, without --capture logical",
}, {
	catalog:       "_timescaledb_catalog.hypertable",
	lists:         "ARRAY[schema_name::text, table_name::text] = (pg_identify_object_as_address('pg_class'::regclass, relation, 0)).object_names",
	firesTriggers: true,
	refusal:       "is a TimescaleDB hypertable, whose writes the WAL has only under its chunks; use --capture trigger",
}}

// divertedSource is a source whose capture sees none of its writes.
type divertedSource struct {
	MQT      catalog.ID
	Relation uint32
	Reason   string
}

func divertedSources(ctx context.Context, tx pgx.Tx) ([]divertedSource, error) {
	var all []divertedSource
	for _, e := range extensions {
		var installed bool
		if err := tx.QueryRow(ctx, "SELECT to_regclass($1) IS NOT NULL", e.catalog).Scan(&installed); err != nil {
			return nil, err
		}
		if !installed {
			continue
		}
		sources, err := pg.Rows[divertedSource](ctx, tx, `
			SELECT mqt, relation::oid, relation::text || ' ' || $1 FROM mqtd_internal.sources
			WHERE (capture = 'wal' OR NOT $2) AND EXISTS (SELECT FROM `+e.catalog+` WHERE `+e.lists+`)`, e.refusal, e.firesTriggers)
		if err != nil {
			return nil, err
		}
		all = append(all, sources...)
	}
	return all, nil
}

// CheckSources refuses an MQT that has a source whose capture, from the WAL or by triggers, would see no write.
func CheckSources(ctx context.Context, tx pgx.Tx, id catalog.ID) error {
	sources, err := divertedSources(ctx, tx)
	for _, s := range sources {
		if s.MQT == id {
			return fmt.Errorf("the source %s", s.Reason)
		}
	}
	return err
}

// alwaysVisible is a transaction id that every snapshot sees.
const alwaysVisible = 2

// markDiverted stages a marker for each source that an extension took over after CheckSources, as any stretch may hide writes to it.
func (r *reader) markDiverted(ctx context.Context) error {
	sources, err := divertedSources(ctx, r.tx)
	for _, s := range sources {
		for _, t := range r.targets[s.Relation] {
			t.mark(alwaysVisible)
		}
	}
	return err
}
