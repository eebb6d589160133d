// Package staging captures the changes to an MQT's sources in staging tables, and hands them to a merge.
//
// A source has one log, which its deferred and real-time MQTs share, each reading from a position of its own: see logs.sql.
//
// An MQT also has a staging table for each source, with the changes that are its alone: those from the WAL, those of
// inline and inserts-only MQTs, which have their own triggers, and what mqtd stages itself. A row in it is a weight,
// 1 or -1, and the columns in use; a weight of 0 is a marker. Deleting the rows under a refresh's snapshot takes exactly
// the changes that the snapshot sees, however late another transaction commits.
package staging

import (
	"context"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner"
	"github.com/mqtd/mqtd/planner/schema"
)

// Source is a source of one MQT, with its capture.
type Source struct {
	planner.Source
	ID      catalog.SourceID
	MQT     *catalog.MQT
	Capture catalog.Capture
	// Table is what the triggers go on, quoted. For an MQT that is a view it is the stored table, and Lower is that MQT.
	Table string
	Lower *catalog.MQT
	// IsInline is set if Table is an immediate or commit MQT's, which the writers of other tables change.
	IsInline bool
	// Pinned are the settings that a hypertable must be read under, as others hide its compressed rows.
	IsHypertable bool
	Pinned       catalog.Settings
	// Log is the one that it reads, if it has no triggers of its own. LogFields are the log's names for the Columns.
	Log       catalog.LogID
	LogFields []string
	// obstacle says why it has triggers although the WAL was asked for.
	obstacle string
	// lowerWidth counts Lower's columns.
	lowerWidth int
	// names are Table's names for the Columns, and SelectList is how the server prints them.
	names      []string
	SelectList string
}

// InsertsOnly tells whether only the inserts into this source count.
func (s Source) InsertsOnly() bool { return s.MQT.InsertsOnly && s.ID.Number == 1 }

// Fields lists the staged columns, each after a comma.
func (s Source) Fields() string {
	var list strings.Builder
	for _, column := range s.Columns {
		list.WriteString(", " + column.As)
	}
	return list.String()
}

// Record is what the catalog keeps of it.
func (s Source) Record() catalog.Source {
	return catalog.Source{SourceID: s.ID, Table: s.Table, Only: s.Only, Capture: s.Capture, Obstacle: s.obstacle, Log: s.Log, Fields: s.LogFields}
}

// Examine picks the capture of each of a plan's sources. It changes nothing.
func Examine(ctx context.Context, tx pgx.Tx, m *catalog.MQT, plan *planner.Plan, all catalog.MQTs) ([]Source, error) {
	recorded, err := catalog.Sources(ctx, tx, m.ID)
	if err != nil {
		return nil, err
	}
	sources := make([]Source, len(plan.Sources))
	for i, planned := range plan.Sources {
		sources[i] = Source{Source: planned, MQT: m, ID: catalog.SourceID{MQT: m.ID, Number: i + 1}}
		if err := sources[i].examine(ctx, tx, all); err != nil {
			return nil, err
		}
		// Another capture would need other state, which history rules out. Its triggers are ready for a source that becomes a partition.
		if m.InsertsOnly && i < len(recorded) && recorded[i].Table == sources[i].Table {
			sources[i].Capture = recorded[i].Capture
		}
	}
	return sources, nil
}

func (s *Source) examine(ctx context.Context, tx pgx.Tx, all catalog.MQTs) error {
	oid := s.Relation.OID
	if s.Relation.IsRealtime {
		name := pg.Name{Schema: s.Relation.Schema, Relation: s.Relation.Name}
		var lower catalog.ID
		var err error
		if lower, oid, err = catalog.StoredBehind(ctx, tx, name); err != nil {
			return err
		}
		s.Lower = all.ByID(lower)
	}
	var names []string
	logical := s.MQT.Capture == config.CaptureLogical
	err := tx.QueryRow(ctx, `
		SELECT oid::regclass::text,
		       CASE WHEN relkind = 'p' OR EXISTS (SELECT FROM pg_inherits WHERE oid IN (inhrelid, inhparent)) THEN 'rows' ELSE 'statements' END,
		       coalesce(CASE WHEN $2 THEN mqtd_internal.wal_obstacle(oid) END, ''),
		       ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
		       oid IN (SELECT stored FROM mqtd_internal.mqts WHERE refresh <> 'deferred'), mqtd_internal.is_hypertable(oid)
		FROM pg_class WHERE oid = $1`, oid, logical).Scan(&s.Table, &s.Capture, &s.obstacle, &names, &s.IsInline, &s.IsHypertable)
	if err == nil && s.IsHypertable {
		err = s.examineHypertable(ctx, tx)
	}
	if err != nil {
		return err
	}
	if logical && s.obstacle == "" {
		s.Capture = catalog.FromWAL
	}
	s.lowerWidth = len(names)
	for _, column := range s.Columns {
		s.names = append(s.names, names[s.position(column)])
	}
	if s.Capture != catalog.FromWAL && !s.MQT.Inline() && !s.MQT.InsertsOnly {
		if err := s.findLog(ctx, tx); err != nil || !s.ByShape {
			return err
		}
	}
	return s.printSelectList(ctx, tx)
}

// printSelectList asks the server, through a function that is gone at once.
func (s *Source) printSelectList(ctx context.Context, tx pgx.Tx) error {
	scratch := s.MQT.ID.Scratch()
	if err := pg.Run(ctx, tx, ColumnsFunction(scratch, s.Table, s.names)); err != nil {
		return err
	}
	if err := tx.QueryRow(ctx, "SELECT mqtd_internal.select_list($1)", scratch).Scan(&s.SelectList); err != nil {
		return err
	}
	return pg.Run(ctx, tx, "DROP FUNCTION "+scratch)
}

func (s Source) position(column planner.SourceColumn) int {
	return slices.IndexFunc(s.Relation.Columns, func(c schema.Column) bool { return c.Name == column.Name })
}

// StagedColumns are those of its staging table.
func (s Source) StagedColumns() []schema.Column {
	columns := []schema.Column{{Name: planner.Weight, Type: schema.Type{Name: "integer"}}}
	add := func(name, typeName string) {
		columns = append(columns, schema.Column{Name: name, Type: schema.Type{Name: typeName}})
	}
	for _, column := range s.Columns {
		columns = append(columns, schema.Column{Name: column.As, Type: column.Type})
	}
	if s.Capture == catalog.ByRow {
		add("mqtd_member", "oid")
	}
	if s.Capture == catalog.FromWAL || s.MQT.Inline() {
		add("mqtd_xid", "xid8")
	}
	return columns
}

// busyOptions are for a table whose rows come and go all the time. Its statistics would be stale at once,
// and cutting off its empty end takes a lock that stops writers, and readers on a standby.
const busyOptions = "autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000, autovacuum_analyze_threshold = 2000000000, vacuum_truncate = off"

// SetOptions gives today's options to a staging table that an upgrade has kept.
func (s Source) SetOptions() string {
	return "ALTER TABLE " + s.ID.StagingTable() + " SET (" + busyOptions + ")"
}

// CreateStagingTable needs the source's ChangeType.
func (s Source) CreateStagingTable() []string {
	table := s.ID.StagingTable()
	statements := []string{CreateTable(table, s.StagedColumns(), busyOptions)}
	if s.MQT.Inline() {
		return append(statements, "ALTER TABLE "+table+" ALTER mqtd_xid SET DEFAULT pg_current_xact_id()", "CREATE INDEX ON "+table+" (mqtd_xid)")
	}
	return statements
}

// CreateTable creates a hidden table with some storage options.
func CreateTable(name string, columns []schema.Column, options string) string {
	var list []string
	for _, column := range columns {
		list = append(list, column.Name+" "+column.Type.Declaration())
	}
	return "CREATE TABLE " + name + " " + sqltext.Parens(strings.Join(list, ",\n")) + " WITH (" + options + ")"
}

// NameFunctions create the functions through which a trigger follows the renames of the table and its columns.
// They depend on the query view, so that they go with that.
func (s Source) NameFunctions() []string {
	tie := sqltext.Literal(s.MQT.ID.QueryView()) + "::regclass IS NOT NULL"
	columns := ColumnsFunction(s.ID.ColumnsFunction(), s.Table, s.names, tie)
	if s.ByShape {
		columns = s.columnsByShape(tie)
	}
	return []string{
		columns,
		"CREATE FUNCTION " + s.ID.TableFunction() + "() RETURNS regclass LANGUAGE sql IMMUTABLE\nRETURN CASE WHEN " + tie + " THEN " + sqltext.Literal(s.Table) + "::regclass END",
	}
}

// columnsByShape stands in for a ColumnsFunction, and depends on no column. Once the table has another shape, its select
// list names none: it multiplies the weight before it by 0, which makes a marker, and a log takes no value for it.
func (s Source) columnsByShape(tie string) string {
	marker := " * 0"
	for _, column := range s.Columns {
		marker += ", (NULL::" + s.ChangeType + ")." + column.As
	}
	return sqltext.Fill(`
		CREATE FUNCTION {name}() RETURNS text LANGUAGE sql
		RETURN CASE WHEN {tie} AND mqtd_internal.shape({table}) = {shape}
		  THEN {list}
		  ELSE {marker}
		END`, sqltext.Holes{
		"name": s.ID.ColumnsFunction(), "tie": tie, "table": sqltext.Literal(s.Table), "shape": sqltext.Literal(s.Relation.Shape),
		"list": sqltext.Literal(s.SelectList), "marker": sqltext.Literal(marker),
	})
}

// MarkForEverySnapshot stages a marker in a staging table that the transaction has created. It is frozen, so
// a real-time read under an older snapshot sees it too, and does not take the empty table to mean that nothing is pending.
func (s Source) MarkForEverySnapshot(ctx context.Context, tx pgx.Tx) error {
	columns, row := planner.Weight, "0\n"
	if s.Capture == catalog.FromWAL {
		columns, row = columns+", mqtd_xid", "0\t1\n" // Every snapshot sees transaction 1.
	}
	return pg.Copy(ctx, tx, strings.NewReader(row), "COPY "+s.ID.StagingTable()+" ("+columns+") FROM STDIN (FREEZE)")
}
