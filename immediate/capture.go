package immediate

import (
	"strconv"
	"strings"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner"
	"github.com/mqtd/mqtd/staging"
)

// Triggers are those that an inline MQT needs on a member besides staging's, to know when a statement is over.
func Triggers(m *catalog.MQT, member catalog.Member) []staging.Trigger {
	id := catalog.SourceID{MQT: m.ID, Number: member.Number}
	begin := staging.SourceTrigger(id, member.Table, "begin", "BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE", staging.EachStatement, staging.Normally)
	begin.Call = "mqtd_internal.statement_begins('" + m.ID.String() + "')"
	if member.Capture != catalog.ByRow {
		return []staging.Trigger{begin}
	}
	return []staging.Trigger{begin, staging.SourceTrigger(id, member.Table, "end", "AFTER INSERT OR UPDATE OR DELETE", staging.EachStatement, staging.Normally)}
}

// captureFunction stages a write, and sees to it that it is merged: by the last statement under way, or else at commit.
func (w writer) captureFunction(s staging.Source) string {
	holes := sqltext.Holes{
		"number": strconv.Itoa(s.ID.Number), "staged": s.ID.StagingTable(), "settle": w.ID.SettleFunction(), "stage": stage(s),
		"compare": compare(s), "variables": "", "early": "", "direct": "", "last": "", "lost": "",
	}
	// An inserts-only MQT never reads its source, so an early merge does it no harm.
	if !w.InsertsOnly {
		holes["lost"] = w.fill(`
			IF mqtd_statements = 0 THEN
			  -- Its mark is gone, so something was merged while this statement was under way.
			  INSERT INTO {staged} (mqtd_weight) VALUES (0);
			  mqtd_staged := NULL;
			END IF;`, holes)
	}
	settings := catalog.Settings{}
	if w.Refresh == config.RefreshImmediate {
		holes["last"] = w.fill(`
			IF mqtd_statements <= 1 AND mqtd_internal.note('due', {id}) <> '' THEN
			  PERFORM {settle}();
			END IF;`, holes)
		if s.Capture == catalog.ByStatement {
			holes["direct"], settings = w.direct(s), w.forChanges()
		}
		if w.plan.Sums != nil && w.isFacts(s) && w.membersChanged() == "false" {
			holes["variables"] = "mqtd_obstacle mqtd_internal.why;\n" + w.sumVariables()
			// Over one table, summing is the cheapest way to find that nothing has changed too.
			if w.hasSides() {
				holes["direct"] = w.directSums(s) + "\n" + holes["direct"]
			} else {
				holes["early"] = w.directSums(s)
			}
		}
	}
	if settings["search_path"] == "" {
		settings["search_path"] = catalog.SafePath
	}
	// It is replaced in place, as dropping the triggers would have to wait for every reader of the source.
	return sqltext.Fill(`
		CREATE OR REPLACE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
		{settings}
		AS {body}`, sqltext.Holes{"name": s.ID.CaptureFunction(), "settings": settings.Clauses(), "body": sqltext.Dollar(w.fill(`
		DECLARE
		  mqtd_marks text := mqtd_internal.note_name('statements', {id});
		  -- How many statements are under way, if this trigger ends one. It is 0 if its mark is gone.
		  mqtd_statements integer := CASE WHEN TG_LEVEL = 'STATEMENT' AND current_setting('session_replication_role') <> 'replica'
		    THEN coalesce(length(current_setting(mqtd_marks, true)), 0) END;
		  mqtd_ignored text := CASE WHEN mqtd_statements > 0 THEN set_config(mqtd_marks, repeat('.', mqtd_statements - 1), true) END;
		  mqtd_same boolean;
		  -- The ctids of the staged rows, or NULL if they are not known.
		  mqtd_staged tid[];
		  {variables}
		BEGIN
		  {early}
		  {compare}
		  {direct}
		  {stage}
		  {lost}
		  IF mqtd_staged IS DISTINCT FROM '{}' THEN
		    mqtd_ignored := mqtd_internal.note_staged({id}, {number}, mqtd_staged);
		  END IF;
		  {last}
		  RETURN NULL;
		END`, holes))})
}

// usual is the condition that a trigger has fired in the way of its source's capture, with no column renamed.
func usual(s staging.Source) string {
	if s.Capture == catalog.ByRow {
		return "TG_LEVEL = 'ROW' AND " + s.Unrenamed()
	}
	return "TG_LEVEL = 'STATEMENT' AND TG_OP <> 'TRUNCATE' AND " + s.Unrenamed()
}

// fromTrigger has a query read a row trigger's rows where it names the transition tables.
func fromTrigger(s staging.Source, query string) string {
	if s.Capture != catalog.ByRow {
		return query
	}
	return strings.NewReplacer("FROM mqtd_old AS r", "FROM (SELECT OLD.*) AS r", "FROM mqtd_new AS r", "FROM (SELECT NEW.*) AS r").Replace(query)
}

// compare sets mqtd_same if an update has changed no column in use. The first row tells for most that it has.
// Any way to pair the others would do, and the server keeps both tables in one order.
func compare(s staging.Source) string {
	if s.InsertsOnly() {
		return ""
	}
	holes := sqltext.Holes{"usual": usual(s), "columns": s.SelectList, "id": s.MQT.ID.String(), "others": ""}
	if s.Capture == catalog.ByStatement {
		holes["others"] = "IF EXISTS (SELECT FROM mqtd_new OFFSET 1) THEN\n  EXECUTE " + sqltext.Literal(sqltext.Fill(`
			SELECT NOT EXISTS (
			  SELECT FROM (SELECT row_number() OVER () AS mqtd_place{columns} FROM mqtd_old AS r) AS mqtd_went
			  FULL JOIN (SELECT row_number() OVER () AS mqtd_place{columns} FROM mqtd_new AS r) AS mqtd_came USING (mqtd_place)
			  WHERE record_image_eq(mqtd_went, mqtd_came) IS NOT TRUE)`, holes)) + " INTO mqtd_same;\nEND IF;"
	}
	return fromTrigger(s, sqltext.Fill(`
		IF TG_OP = 'UPDATE' AND {usual} THEN
		  SELECT record_image_eq(mqtd_went, mqtd_came) INTO mqtd_same
		  FROM (SELECT 0 AS mqtd_place{columns} FROM mqtd_old AS r) AS mqtd_went,
		    (SELECT 0 AS mqtd_place{columns} FROM mqtd_new AS r) AS mqtd_came;
		  IF mqtd_same THEN
		    {others}
		    -- A query that its plan no longer fits may use other columns.
		    mqtd_same := mqtd_same AND EXISTS (SELECT FROM mqtd_internal.duties WHERE mqt = {id} AND duty = 'merge');
		  END IF;
		END IF;`, holes))
}

// stage stages the changes, and sets mqtd_staged. Of many rows it gives just more than note_staged lists.
func stage(s staging.Source) string {
	unlisted := s.Stage() + "\nmqtd_staged := CASE WHEN NOT FOUND THEN '{}'::tid[] END;"
	if s.InsertsOnly() {
		return unlisted
	}
	fields, selected := s.Fields(), s.SelectList
	if s.Capture == catalog.ByRow {
		fields, selected = fields+", mqtd_member", selected+", TG_RELID"
	}
	return sqltext.Fill(`
		IF mqtd_same THEN
		  mqtd_staged := '{}';
		ELSIF {usual} THEN
		  {listed}
		ELSE
		  {unlisted}
		END IF;`, sqltext.Holes{"usual": usual(s), "unlisted": unlisted, "listed": staging.ByOperation(func(operation string) string {
		return sqltext.Fill(`
			WITH mqtd_inserted AS (
			  INSERT INTO {staged} (mqtd_weight{fields})
			  {rows}
			  RETURNING ctid
			)
			SELECT ARRAY(TABLE mqtd_inserted LIMIT 1001) INTO mqtd_staged;`,
			sqltext.Holes{"staged": s.ID.StagingTable(), "fields": fields, "rows": fromTrigger(s, staging.ChangedRows(operation, selected))})
	})})
}

// alone is the condition that a statement may be merged without staging: no other is under way, and the transaction has staged
// nothing. An upsert counts as two statements, of which the first to end is staged. The two must be merged together.
//
// RESET ALL empties the note of that, so whatever reads a source needs nothingDue too. That is a search, which a serializable writer avoids.
func alone(s staging.Source) string {
	counts := "TG_OP <> 'TRUNCATE'"
	if s.InsertsOnly() {
		counts = "TG_OP = 'INSERT'"
	}
	return "mqtd_statements = 1 AND " + counts + " AND " + s.Unrenamed() +
		"\n  AND mqtd_internal.note('due', " + s.MQT.ID.String() + ") = '' AND current_setting('transaction_isolation') <> 'serializable'"
}

func (w writer) nothingDue() string {
	return w.fill("NOT EXISTS (SELECT FROM mqtd_internal.due_at_commit WHERE xid = pg_current_xact_id() AND mqt = {id})", nil)
}

// directSums merges the sums of a statement that is alone, straight from its transition tables.
// A join is planned anew for many rows, and the plan that is kept is one for few.
func (w writer) directSums(s staging.Source) string {
	// Over one table, neither summing nor adding in place reads the source.
	toSum, toMerge := "true", w.nothingDue()
	if w.hasSides() {
		toSum, toMerge = toMerge, toSum
	}
	sums := staging.ByOperation(func(operation string) string {
		query := w.sumsIf(sqltext.Parens(staging.ChangedRows(operation, s.SelectList)), toSum)
		if !w.hasSides() {
			return query + "\nINTO mqtd_sums;"
		}
		table := "mqtd_new"
		if operation == "DELETE" {
			table = "mqtd_old"
		}
		return sqltext.Fill(`
			IF EXISTS (SELECT FROM {table} OFFSET 40) THEN
			  EXECUTE {text} INTO mqtd_sums;
			ELSE
			  {query}
			  INTO mqtd_sums;
			END IF;`, sqltext.Holes{"table": table, "text": sqltext.Dollar(query), "query": query})
	})
	return sqltext.Fill(`
		IF {alone} AND mqtd_same IS NOT TRUE THEN
		  {sum_up}
		  IF mqtd_sums IS NOT NULL THEN
		    {add}
		  END IF;
		END IF;`, sqltext.Holes{"alone": alone(s), "sum_up": w.sumUp(sums), "add": w.addSums(toMerge, "RETURN NULL;")})
}

// direct nets and merges the changes of a statement that is alone. Those that it cannot merge are staged after all.
func (w writer) direct(s staging.Source) string {
	netting := staging.ByOperation(func(operation string) string {
		rows := "SELECT * FROM " + sqltext.Parens(staging.ChangedRows(operation, s.SelectList)) + " AS mqtd_rows (mqtd_weight" + s.Fields() + ")"
		return planner.Input + " := " + w.plan.Program.Input(w.each(func(other staging.Source) string {
			if other.ID == s.ID {
				return s.Net(rows, planner.DefaultBudget())
			}
			return "'{}'"
		})) + ";"
	})
	return w.fill(`
		IF {alone} AND mqtd_same IS NOT TRUE
		  AND {nothing_due}
		THEN
		  DECLARE
		    {input} {input_type};
		    mqtd_fits boolean := true;
		  BEGIN
		    BEGIN
		      {netting}
		    EXCEPTION WHEN SQLSTATE '{over_budget}' THEN
		      mqtd_fits := false;
		    END;
		    IF mqtd_fits AND ({merge}({input})).reason IS NULL THEN
		      RETURN NULL;
		    END IF;
		  END;
		END IF;`, sqltext.Holes{"alone": alone(s), "nothing_due": w.nothingDue(), "netting": netting, "merge": w.ID.MergeNowFunction()})
}
