package staging

import (
	"strings"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/sqltext"
)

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

// relevant leaves out of some changed rows those that cannot bear on the result, and names their
// columns. An inline MQT takes all, as it may have to recompute a query that its plan no longer fits.
func (s Source) relevant(rows string) string {
	named := "SELECT * FROM " + sqltext.Parens(rows) + " AS mqtd_rows (mqtd_weight" + s.Fields() + ")"
	if s.Relevant == "" || s.MQT.Inline() {
		return named
	}
	return named + "\nWHERE " + s.Relevant
}

// Unrenamed is the condition, in a trigger, that it has fired on this source, and that the columns in use have the
// names in SelectList. The names are compared only when its plan is made, and since the plan then holds
// the table as a constant, the server makes it again when the table is altered.
func (s Source) Unrenamed() string {
	return s.firedOn("(CASE WHEN mqtd_internal.select_list(" + sqltext.Literal(s.ID.ColumnsFunction()) + ") = " + sqltext.Literal(s.SelectList) +
		" THEN " + s.ID.TableFunction() + "() END)")
}

// firedOn is false where someone has copied the trigger to another table, whose values the staging table's types may not hold.
func (s Source) firedOn(table string) string {
	if s.Capture == catalog.ByRow {
		return "mqtd_internal.is_member(TG_RELID, " + table + ", TG_NAME)"
	}
	return "TG_RELID = " + table
}

// Stage is a PL/pgSQL statement that stages the changes for which a trigger has fired, and sets FOUND if there were any.
// Of the query it evaluates only tests that cannot fail, so no value can make it fail a write. After a rename it falls back on dynamic SQL.
func (s Source) Stage() string {
	into, member, memberArgument := "INSERT INTO "+s.ID.StagingTable()+" (mqtd_weight"+s.Fields()+")", "", ""
	var ignored, branches []string
	if s.Capture == catalog.ByRow {
		into, member, memberArgument = "INSERT INTO "+s.ID.StagingTable()+" (mqtd_weight"+s.Fields()+", mqtd_member)", ", TG_RELID", " || ', $3'"
		ignored = append(ignored, "TG_LEVEL = 'STATEMENT' AND TG_OP <> 'TRUNCATE'")
	}
	if s.InsertsOnly() {
		ignored = append(ignored, "TG_OP <> 'INSERT'")
	}
	when := func(condition, statement string) {
		branches = append(branches, sqltext.Fill("WHEN {condition} THEN\n  {statement}", sqltext.Holes{"condition": condition, "statement": statement}))
	}
	staging := func(oldRows, newRows string) string {
		return ByOperation(func(operation string) string {
			return into + "\n" + s.relevant(changed(operation, s.SelectList+member, oldRows, newRows)) + ";"
		})
	}
	if len(ignored) > 0 {
		when(strings.Join(ignored, " OR "), "FOUND := false;")
	}
	if s.Capture == catalog.ByStatement {
		when("TG_LEVEL = 'STATEMENT' AND TG_OP <> 'TRUNCATE' AND "+s.Unrenamed(), staging("mqtd_old", "mqtd_new"))
	}
	when("TG_LEVEL = 'ROW' AND "+s.Unrenamed(), staging("(SELECT OLD.*)", "(SELECT NEW.*)"))
	when("NOT "+s.firedOn(s.ID.TableFunction()+"()"), "FOUND := false;")
	when("TG_OP = 'TRUNCATE'", "INSERT INTO "+s.ID.StagingTable()+" (mqtd_weight) VALUES (0);")
	return sqltext.Fill(`
		CASE
		{branches}
		ELSE
		  EXECUTE {into} || concat_ws(' UNION ALL ',
		    CASE WHEN TG_OP <> 'INSERT' THEN format('SELECT -1%s FROM %s AS r', mqtd_internal.select_list({columns}){member},
		      CASE TG_LEVEL WHEN 'ROW' THEN '(SELECT ($1).*)' ELSE 'mqtd_old' END) END,
		    CASE WHEN TG_OP <> 'DELETE' THEN format('SELECT 1%s FROM %s AS r', mqtd_internal.select_list({columns}){member},
		      CASE TG_LEVEL WHEN 'ROW' THEN '(SELECT ($2).*)' ELSE 'mqtd_new' END) END)
		  USING OLD, NEW, TG_RELID;
		  FOUND := true;
		END CASE;`, sqltext.Holes{
		"branches": strings.Join(branches, "\n"), "into": sqltext.Literal(into + " "), "columns": sqltext.Literal(s.ID.ColumnsFunction()), "member": memberArgument,
	})
}

// CaptureFunction creates the function of a source's triggers for an MQT whose writers only stage.
func (s Source) CaptureFunction() string {
	return s.TriggerFunction(sqltext.Fill(`
		BEGIN
		  {stage}
		  RETURN NULL;
		END`, sqltext.Holes{"stage": s.Stage()}))
}

// TriggerFunction creates the function of a source's triggers with the given body. It replaces one in place, as
// dropping the triggers would have to wait for every reader of the source.
func (s Source) TriggerFunction(body string) string {
	return sqltext.Fill(`
		CREATE OR REPLACE FUNCTION {name}() RETURNS trigger
		LANGUAGE plpgsql SECURITY DEFINER SET search_path = {path} AS {body}`,
		sqltext.Holes{"name": s.ID.CaptureFunction(), "path": catalog.SafePath, "body": sqltext.Dollar(body)})
}
