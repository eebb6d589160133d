package staging

import (
	"strconv"
	"strings"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/sqltext"
)

// Movement tells an insert from an UPDATE that moves a row to another partition. moves.sql tells how.
type Movement struct {
	// Updating is the condition of a BEFORE UPDATE row trigger, and Leaving that of an AFTER DELETE
	// one. They only take notes, and never hold. The first must fire Last, so that it sees no update which another skips.
	Updating, Leaving string
	// Attempting is such a condition for a BEFORE INSERT OR DELETE row trigger. That must fire First, so that it sees what another skips.
	Attempting string
	// Inserted is the condition, for an AFTER INSERT row trigger, that the row is new.
	Inserted string
}

// MovementFor returns the conditions for one MQT or feed.
func MovementFor(id catalog.ID) Movement {
	return Movement{
		Updating:   "mqtd_internal.note_update(" + id.String() + ", OLD.tableoid, OLD.ctid)",
		Attempting: "mqtd_internal.note_attempt(" + id.String() + ")",
		Leaving:    "mqtd_internal.note_delete(" + id.String() + ", OLD.tableoid, OLD.ctid)",
		Inserted:   "mqtd_internal.is_new_row(" + id.String() + ", NEW.tableoid, NEW.ctid)",
	}
}

// Partition is the condition, for a trigger, that its table is a partition by now. Inserts through
// the parent then fire only its row triggers. The server evaluates it once for each statement.
func Partition(table string) string {
	return "pg_partition_root(" + sqltext.Literal(table) + "::regclass) IS NOT NULL"
}

// ColumnsFunction creates a function whose body follows the renames of some of a table's columns,
// for mqtd_internal.select_list to read.
func ColumnsFunction(name, table string, columns []string, conditions ...string) string {
	selected, where := "", ""
	if len(conditions) > 0 {
		where = " WHERE " + strings.Join(conditions, " AND ")
	}
	for i, column := range columns {
		// An alias that no column has makes the server print every name the same way.
		selected += ", r." + sqltext.Ident(column) + " AS mqtd_" + strconv.Itoa(i+1)
	}
	return sqltext.Fill(`
		CREATE FUNCTION {name}() RETURNS void LANGUAGE sql
		BEGIN ATOMIC
		  SELECT 0 AS mqtd_first{columns}, 0 AS mqtd_last FROM {table} AS r, (SELECT) AS other{where};
		END`, sqltext.Holes{"name": name, "columns": selected, "table": table, "where": where})
}
