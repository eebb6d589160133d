// Package staging captures the changes to an MQT's sources in staging tables, and hands them to a merge.
//
// Each MQT has one staging table for each source. A row in it is a weight, 1 or -1, and the columns
// in use, or a pack of such rows; a weight of 0 marks a TRUNCATE. Deleting the rows under a refresh's
// snapshot takes exactly the changes that the snapshot sees, however late another transaction commits.
package staging

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner"
	"github.com/mqtd/mqtd/planner/schema"
)

// Capture is how a source's changes reach its staging table.
type Capture string

const (
	// Statements is statement triggers, which take a bulk write in one go.
	Statements Capture = "statements"
	// Rows is row triggers, for a table in a hierarchy: writes to its other members fire no
	// statement trigger of its own.
	Rows Capture = "rows"
	// WAL is no triggers: package wal fills the staging table.
	WAL Capture = "wal"
)

// Source is a source of one MQT, with its capture.
type Source struct {
	planner.Source
	MQT     *catalog.MQT
	Number  int
	Capture Capture
	// Table is what the triggers go on, quoted. For a real-time MQT it is the stored table,
	// and Lower is that MQT.
	Table string
	Lower *catalog.MQT
	// obstacle says why it has triggers although the WAL was asked for.
	obstacle *string
	// lowerWidth counts Lower's columns.
	lowerWidth int
	// names are Table's names for the Columns, and SelectList is how the server prints them.
	names      []string
	SelectList string
}

// InsertsOnly tells whether only the inserts into this source count.
func (s Source) InsertsOnly() bool { return s.MQT.InsertsOnly && s.Number == 1 }

// Staged is the staging table.
func (s Source) Staged() string { return Table(s.MQT.ID, s.Number) }

// Table is the staging table of an MQT for the source of that number, counted from 1.
func Table(id catalog.ID, number int) string { return object(id, number, "staged") }

func object(id catalog.ID, number int, name string) string {
	return id.Object("s" + strconv.Itoa(number) + "_" + name)
}

// columnsFunction follows the renames of the columns in use.
func (s Source) columnsFunction() string { return object(s.MQT.ID, s.Number, "columns") }

// tableFunction returns the table, whatever its name.
func (s Source) tableFunction() string { return object(s.MQT.ID, s.Number, "table") }

// Fields lists the staged columns, each after a comma.
func (s Source) Fields() string {
	var list strings.Builder
	for _, column := range s.Columns {
		list.WriteString(", " + column.As)
	}
	return list.String()
}

// Install records a plan's sources and creates their staging tables. Triggers come later, through EnsureTriggers.
func Install(ctx context.Context, tx pgx.Tx, m *catalog.MQT, plan *planner.Plan, all catalog.MQTs) ([]Source, error) {
	return each(m, plan, func(s *Source) error {
		if err := s.examine(ctx, tx, all); err != nil {
			return err
		}
		if err := pg.Run(ctx, tx, s.setup()...); err != nil {
			return err
		}
		return tx.QueryRow(ctx, `
			INSERT INTO mqtd_internal.sources (mqt, number, relation, alone, capture, obstacle) VALUES ($1, $2, $3, $4, $5, $6)
			RETURNING mqtd_internal.select_list($7)`,
			int(m.ID), s.Number, s.Table, s.Only, string(s.Capture), s.obstacle, s.columnsFunction()).Scan(&s.SelectList)
	})
}

// Sources returns those that Install made for a plan of the same shape.
func Sources(ctx context.Context, tx pgx.Tx, m *catalog.MQT, plan *planner.Plan, all catalog.MQTs) ([]Source, error) {
	return each(m, plan, func(s *Source) error {
		if err := s.examine(ctx, tx, all); err != nil {
			return err
		}
		return tx.QueryRow(ctx, "SELECT capture, mqtd_internal.select_list($3) FROM mqtd_internal.sources WHERE (mqt, number) = ($1, $2)",
			int(m.ID), s.Number, s.columnsFunction()).Scan(&s.Capture, &s.SelectList)
	})
}

func each(m *catalog.MQT, plan *planner.Plan, complete func(*Source) error) ([]Source, error) {
	sources := make([]Source, len(plan.Sources))
	for i, planned := range plan.Sources {
		sources[i] = Source{Source: planned, MQT: m, Number: i + 1}
		if err := complete(&sources[i]); err != nil {
			return nil, err
		}
	}
	return sources, nil
}

// examine picks a source's capture.
func (s *Source) examine(ctx context.Context, tx pgx.Tx, all catalog.MQTs) error {
	var lower catalog.ID
	var owned bool
	var names []string
	logical := s.MQT.Capture == config.CaptureLogical
	err := tx.QueryRow(ctx, `
		SELECT c.oid::regclass::text, coalesce(mqts.id, 0), NOT EXISTS (SELECT FROM pg_class AS part WHERE NOT pg_has_role(part.relowner, 'USAGE')
		         AND part.oid IN (SELECT c.oid UNION SELECT relid FROM pg_partition_tree(c.oid))),
		       CASE WHEN relkind = 'p' OR EXISTS (SELECT FROM pg_inherits WHERE c.oid IN (inhrelid, inhparent)) THEN 'rows' ELSE 'statements' END,
		       CASE WHEN $2 THEN mqtd_internal.wal_obstacle(c.oid) END,
		       ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum)
		FROM (SELECT) AS _
		LEFT JOIN mqtd_internal.mqts ON mqts.relation = $1::oid AND realtime
		JOIN pg_class AS c ON c.oid = coalesce(stored, $1::oid)`, s.Relation.OID, logical).Scan(&s.Table, &lower, &owned, &s.Capture, &s.obstacle, &names)
	if err != nil {
		return err
	}
	if !owned {
		return fmt.Errorf("only the owner of %s, and of all its partitions, may capture its changes; connect as that role, or use --method complete", s.Table)
	}
	if logical && s.obstacle == nil {
		s.Capture = WAL
	}
	s.Lower, s.lowerWidth = all.ByID(lower), len(names)
	for _, column := range s.Columns {
		s.names = append(s.names, names[s.position(column)])
	}
	return nil
}

func (s Source) position(column planner.SourceColumn) int {
	return slices.IndexFunc(s.Relation.Columns, func(c schema.Column) bool { return c.Name == column.Name })
}

func (s Source) setup() []string {
	columns := []string{planner.Weight + " integer"}
	for _, column := range s.Columns {
		columns = append(columns, column.As+" "+column.Type.Declaration())
	}
	if s.Capture == Rows {
		columns = append(columns, "mqtd_member oid")
	} else if s.packs() {
		columns = append(columns, "mqtd_pack "+s.ChangeType+"[]")
	}
	if s.Capture == WAL {
		columns = append(columns, "mqtd_xid xid8")
	} else if s.MQT.Inline() {
		columns = append(columns, "mqtd_xid xid8 DEFAULT pg_current_xact_id()")
	}
	statements := []string{
		// Its statistics would be stale at once, and nothing is planned by them.
		"CREATE TABLE " + s.Staged() + " " + sqltext.Parens(strings.Join(columns, ",\n")) +
			" WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000, autovacuum_analyze_threshold = 2000000000)",
		ColumnsFunction(s.columnsFunction(), s.Table, s.names),
		"CREATE FUNCTION " + s.tableFunction() + "() RETURNS regclass LANGUAGE sql IMMUTABLE RETURN " + sqltext.Literal(s.Table) + "::regclass",
	}
	if s.MQT.Inline() {
		statements = append(statements, "CREATE INDEX ON "+s.Staged()+" (mqtd_xid)")
	} else if s.packs() {
		statements = append(statements, "ALTER TABLE "+s.Staged()+" ALTER mqtd_pack SET STORAGE EXTERNAL") // Compressing would slow the writer.
	}
	return statements
}
