package staging

import (
	"strconv"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/sqltext"
)

// Movement tells an insert from an UPDATE that moves a row to another partition, which fires the
// same row triggers. The WHEN clause of a trigger is evaluated the moment that a row changes, so
// three of them see a move as what it is: an update, a delete of that very row, and an insert.
type Movement struct {
	// Updating is the condition of a BEFORE UPDATE row trigger, and Leaving that of an AFTER DELETE
	// one. They only take notes, and never hold.
	Updating, Leaving string
	// Inserted is the condition, for an AFTER INSERT row trigger, that the row is new.
	Inserted string
}

// MovementFor returns the conditions for one MQT or feed.
func MovementFor(id catalog.ID) Movement {
	holes := sqltext.Holes{"note": "'mqtd.moving_" + strconv.Itoa(int(id)) + "'", "row": "concat(OLD.tableoid, OLD.ctid, statement_timestamp())"}
	return Movement{
		Updating: sqltext.Fill("set_config({note}, {row}, true) IS NULL", holes),
		Leaving:  sqltext.Fill("set_config({note}, CASE WHEN current_setting({note}, true) = {row} THEN 'moved' ELSE '' END, true) IS NULL", holes),
		Inserted: sqltext.Fill("CASE WHEN current_setting({note}, true) = 'moved' THEN set_config({note}, '', true) IS NULL ELSE true END", holes),
	}
}

// Partition is the condition, for a trigger, that its table is a partition by now. Inserts through
// the parent then fire only its row triggers. The server evaluates it once for each statement.
func Partition(table string) string {
	return "pg_partition_root(" + sqltext.Literal(table) + "::regclass) IS NOT NULL"
}

// ColumnsFunction creates a function whose body follows the renames of some of a table's columns,
// for mqtd_internal.select_list to read.
func ColumnsFunction(name, table string, columns []string) string {
	selected := ""
	for i, column := range columns {
		// An alias that no column has makes the server print every name the same way.
		selected += ", r." + sqltext.Ident(column) + " AS mqtd_" + strconv.Itoa(i+1)
	}
	return sqltext.Fill(`
		CREATE FUNCTION {name}() RETURNS void LANGUAGE sql
		BEGIN ATOMIC
		  SELECT 0 AS mqtd_first{columns}, 0 AS mqtd_last FROM {table} AS r, (SELECT) AS other;
		END`, sqltext.Holes{"name": name, "columns": selected, "table": table})
}
