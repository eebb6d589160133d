package staging

import (
	"strconv"
	"strings"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/sqltext"
)

// Hooks are PL/pgSQL that a mode runs around the staging of changes.
type Hooks struct {
	Declare string
	// Before may return, and then nothing is staged. It can read mqtd_unrenamed, which is NULL after a rename.
	Before string
	// After can read FOUND, which tells whether there was anything to stage.
	After string
}

// ChangedRows selects the weights and columns of the rows that an INSERT, UPDATE or DELETE changed, from its transition tables.
func ChangedRows(operation, selectList string) string {
	return changed(operation, selectList, "mqtd_old", "mqtd_new")
}

func changed(operation, selectList, oldRows, newRows string) string {
	went := "SELECT -1 AS mqtd_weight" + selectList + " FROM " + oldRows + " AS r"
	came := "SELECT 1 AS mqtd_weight" + selectList + " FROM " + newRows + " AS r"
	switch operation {
	case "INSERT":
		return came
	case "DELETE":
		return went
	}
	return went + "\nUNION ALL\n" + came
}

// ByOperation picks among statements by TG_OP.
func ByOperation(statement func(operation string) string) string {
	return sqltext.Fill(`
		IF TG_OP = 'UPDATE' THEN
		  {update}
		ELSIF TG_OP = 'INSERT' THEN
		  {insert}
		ELSE
		  {delete}
		END IF;`, sqltext.Holes{"insert": statement("INSERT"), "update": statement("UPDATE"), "delete": statement("DELETE")})
}

// ignored is the condition under which a trigger has nothing to stage, if there is one.
func (s Source) ignored() string {
	var reasons []string
	if s.Capture == Rows {
		reasons = append(reasons, "TG_LEVEL = 'STATEMENT' AND TG_OP <> 'TRUNCATE'")
	}
	if s.InsertsOnly() {
		reasons = append(reasons, "TG_OP <> 'INSERT'")
	}
	return strings.Join(reasons, " OR ")
}

// relevant leaves out of some changed rows those that cannot bear on the result, and names their
// columns. An inline MQT takes all, as it may have to recompute a query that its plan no longer fits.
func (s Source) relevant(rows string) string {
	named := "SELECT * FROM " + sqltext.Parens(rows) + " AS mqtd_rows (mqtd_weight" + s.Fields() + ")"
	if s.Relevant == "" || s.MQT.Inline() {
		return named
	}
	return named + "\nWHERE " + s.Relevant
}

func (s Source) function() string { return object(s.MQT.ID, s.Number, "capture") }

// CaptureFunction creates the function of all the triggers on a source. Of the query it
// evaluates only tests that cannot fail, so no value can make it fail a write.
//
// Its statements name the columns as they were called when it was made. After a rename it falls
// back on dynamic SQL. The check for that is folded into a constant, and since that constant names
// the table, the server folds it again when the table is altered.
func (s Source) CaptureFunction(hooks Hooks) string {
	into, member := "INSERT INTO "+s.Staged()+" (mqtd_weight"+s.Fields()+")", ""
	holes := sqltext.Holes{
		"columns": sqltext.Literal(s.columnsFunction()), "compiled": sqltext.Literal(s.SelectList), "table": s.tableFunction(),
		"declare": hooks.Declare, "before": hooks.Before, "after": hooks.After, "staged": s.Staged(), "member": "", "ignoring": "IF",
	}
	if s.Capture == Rows {
		into, member, holes["member"] = "INSERT INTO "+s.Staged()+" (mqtd_weight"+s.Fields()+", mqtd_member)", ", TG_RELID", " || ', $3'"
	}
	if ignored := s.ignored(); ignored != "" {
		holes["ignoring"] = "IF " + ignored + " THEN\n  FOUND := false;\nELSIF"
	}
	holes["into"] = sqltext.Literal(into + " ")
	staging := func(oldRows, newRows, limit string) string {
		return ByOperation(func(operation string) string {
			return into + "\n" + s.relevant(changed(operation, s.SelectList+member, oldRows, newRows)) + limit + ";"
		})
	}
	holes["statements"], holes["rows"] = staging("mqtd_old", "mqtd_new", ""), staging("(SELECT OLD.*)", "(SELECT NEW.*)", "")
	if s.packs() {
		holes["statements"] = staging("mqtd_old", "mqtd_new", "\nLIMIT "+strconv.Itoa(LooseRows)) + "\n" + s.packRest()
		holes["declare"] = "mqtd_count integer;\nmqtd_fits boolean;\nmqtd_rest text;"
	}
	return sqltext.Fill(`
		CREATE FUNCTION {name}() RETURNS trigger
		LANGUAGE plpgsql SECURITY DEFINER SET search_path = {path} AS {body}`, sqltext.Holes{
		"name": s.function(), "path": catalog.SafePath,
		"body": sqltext.Dollar(sqltext.Fill(`
			DECLARE
			  mqtd_unrenamed regclass := CASE WHEN mqtd_internal.select_list({columns}) = {compiled} THEN {table}() END;
			  {declare}
			BEGIN
			  {before}
			  {ignoring} mqtd_unrenamed IS NOT NULL AND TG_LEVEL = 'STATEMENT' AND TG_OP <> 'TRUNCATE' THEN
			    {statements}
			  ELSIF TG_OP = 'TRUNCATE' THEN
			    INSERT INTO {staged} (mqtd_weight) VALUES (0);
			  ELSIF mqtd_unrenamed IS NOT NULL THEN
			    {rows}
			  ELSE
			    EXECUTE {into} || concat_ws(' UNION ALL ',
			      CASE WHEN TG_OP <> 'INSERT' THEN format('SELECT -1%s FROM %s AS r', mqtd_internal.select_list({columns}){member},
			        CASE TG_LEVEL WHEN 'ROW' THEN '(SELECT ($1).*)' ELSE 'mqtd_old' END) END,
			      CASE WHEN TG_OP <> 'DELETE' THEN format('SELECT 1%s FROM %s AS r', mqtd_internal.select_list({columns}){member},
			        CASE TG_LEVEL WHEN 'ROW' THEN '(SELECT ($2).*)' ELSE 'mqtd_new' END) END)
			    USING OLD, NEW, TG_RELID;
			    FOUND := true;
			  END IF;
			  {after}
			  RETURN NULL;
			END`, holes)),
	})
}
