package staging

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/internal/sqltext"
)

// findLog gives each column in use its name in the source's log, which may have it already.
func (s *Source) findLog(ctx context.Context, tx pgx.Tx) error {
	log, err := catalog.FindLog(ctx, tx, s.Record())
	s.Log, s.LogFields = log.ID, []string{}
	for i, column := range s.Columns {
		field, known := log.Fields[s.names[i]]
		if !known {
			field = column.As
			for n := 2; slices.Contains(log.Taken, field); n++ {
				field = "field_" + strconv.Itoa(n)
			}
			log.Taken = append(log.Taken, field)
		}
		s.LogFields = append(s.LogFields, field)
	}
	return err
}

// CreateLog returns the statements that create a log with no fields. SyncLog gives it those, and its functions.
func CreateLog(ctx context.Context, tx pgx.Tx, id catalog.LogID) ([]string, error) {
	return pg.Column[string](ctx, tx, "SELECT unnest(mqtd_internal.log_creation($1))", int(id))
}

// SyncLog has a log take the columns that its readers use now. It waits for the source's writers, so every change that commits later has them all.
func SyncLog(ctx context.Context, tx pgx.Tx, id catalog.LogID) error {
	for _, query := range []string{
		`SELECT format('LOCK %s IN SHARE ROW EXCLUSIVE MODE', oid::regclass)
		 FROM mqtd_internal.logs JOIN pg_class ON oid = relation WHERE id = $1 FOR NO KEY UPDATE OF logs`,
		"SELECT mqtd_internal.log_type_repairs($1)",
		"SELECT mqtd_internal.log_function_repairs($1)",
	} {
		statements, err := pg.Column[string](ctx, tx, query, int(id))
		if err != nil {
			return err
		}
		if err := pg.Run(ctx, tx, statements...); err != nil {
			return err
		}
	}
	return nil
}

// LogCode prints a log's table, its type and its functions as they are installed.
func LogCode(ctx context.Context, tx pgx.Tx, id catalog.LogID) ([]string, error) {
	installed, err := pg.Column[string](ctx, tx, `
		SELECT format('CREATE TYPE %s AS (%s)', $1::text, string_agg(format('%I %s', attname, format_type(atttypid, atttypmod)), ', ' ORDER BY attnum))
		FROM pg_attribute WHERE attrelid = $1::text::regclass AND NOT attisdropped
		UNION ALL
		(SELECT rtrim(pg_get_functiondef(oid), E'\n') FROM pg_proc WHERE pronamespace = 'mqtd_internal'::regnamespace AND starts_with(proname, $2) ORDER BY proname)`,
		id.RowType(), id.Prefix()+"_")
	if err != nil {
		return nil, err
	}
	creation, err := CreateLog(ctx, tx, id)
	if err != nil {
		return nil, err
	}
	return slices.Insert(installed, 1, creation[1:]...), nil
}

// unread is a query for the rows of its log that the MQT has yet to read.
func (s Source) unread() string {
	return "SELECT changes, member, went, came\nFROM mqtd_position, " + s.beyond("reached")
}

func (s Source) beyond(position string) string {
	return s.Log.Table() + "\nWHERE mqtd_internal.is_beyond(xid, " + position + ") AND " + s.MQT.ID.String() + " <> ALL (taken_by)"
}

// Tally is a query for how many changes the log has beyond a position, their bytes on top of some others, and whether they
// do not tell all: there is a marker, or a row of the transaction itself. NULL stands for none.
func (s Source) Tally(position, otherBytes string) string {
	return sqltext.Fill(`
		SELECT sum(changes), coalesce({others}, '0') + coalesce(sum(pg_column_size(went) + pg_column_size(came)), '0'),
		  bool_or(changes = 0 OR xid = pg_current_xact_id())
		FROM {beyond}`, sqltext.Holes{"beyond": s.beyond(position), "others": otherBytes})
}

// LogRows is a query for the changes that the log has beyond a position, not netted.
func (s Source) LogRows(position string) string {
	return "WITH mqtd_logged AS MATERIALIZED " + sqltext.Parens("SELECT went, came FROM "+s.beyond(position)) + "\n" + s.unpacked("mqtd_logged", "")
}

// takeOwn marks the rows that the refresh's own transaction has logged so far. No position tells them from those that it logs later:
// the number of a row's command does not survive a crash, and a sequence would change the writer's lastval().
func (s Source) takeOwn() string {
	return sqltext.Fill("UPDATE {log} SET taken_by = taken_by || {id} WHERE xid = pg_current_xact_id() AND {id} <> ALL (taken_by)",
		sqltext.Holes{"log": s.Log.Table(), "id": s.MQT.ID.String()})
}

// unpacked selects, one by one, the changes in some rows of the log that bear on the result.
func (s Source) unpacked(logged, condition string) string {
	var fields strings.Builder
	for i, column := range s.Columns {
		fields.WriteString(", (mqtd_row)." + sqltext.Ident(s.LogFields[i]) + " AS " + column.As)
	}
	rows := sqltext.Fill(`
		SELECT mqtd_weight{fields}
		FROM (
		  SELECT -1, unnest(went) FROM {logged}{condition}
		  UNION ALL
		  SELECT 1, unnest(came) FROM {logged}{condition}
		) AS mqtd_rows (mqtd_weight, mqtd_row)`, sqltext.Holes{"fields": fields.String(), "logged": logged, "condition": condition})
	if s.Relevant == "" {
		return rows
	}
	return "SELECT * FROM " + sqltext.Parens(rows) + " AS mqtd_unpacked\nWHERE " + s.Relevant
}

// Reached is an expression for the position of an MQT that has read all that the statement sees.
const Reached = "mqtd_internal.position_now()"

// RegenerateLogs gives every log the functions that today's routines make.
func RegenerateLogs(ctx context.Context, tx pgx.Tx) error {
	statements, err := pg.Column[string](ctx, tx, "SELECT mqtd_internal.log_function_repairs(id) FROM (SELECT id FROM mqtd_internal.logs FOR NO KEY UPDATE) AS logs")
	if err != nil {
		return err
	}
	return pg.Run(ctx, tx, statements...)
}
