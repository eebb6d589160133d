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
		"compare": compare(s), "variables": "", "early": "", "direct": "", "last": "", "lost": "", "first": "",
		"secret": secretVariable, "usual": usual(s), "alone": w.alone(s), "may_have_first": strconv.FormatBool(w.Refresh == config.RefreshCommit),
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
			IF mqtd_statements <= 1 AND mqtd_internal.note('due', {id}, mqtd_secret) NOT IN ('', 'settled') THEN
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
	} else if s.Capture == catalog.ByStatement && !s.InsertsOnly() {
		holes["first"] = w.stageFirst(s)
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
		  {secret}
		  mqtd_usual boolean := {usual};
		  mqtd_alone boolean := {alone};
		  -- How many statements are under way, if this trigger ends one. It is 0 if its mark is gone.
		  mqtd_statements integer;
		  mqtd_ignored text;
		  mqtd_same boolean;
		  -- The ctids of the staged rows, or NULL if they are not known.
		  mqtd_staged tid[];
		  {variables}
		BEGIN
		  {early}
		  {compare}
		  {direct}
		  {first}
		  {stage}
		  IF mqtd_alone THEN
		    mqtd_statements := 1;
		  ELSIF TG_LEVEL = 'STATEMENT' AND current_setting('session_replication_role') <> 'replica' THEN
		    mqtd_statements := length(mqtd_internal.note('statements', {id}, mqtd_secret));
		    mqtd_ignored := mqtd_internal.set_note('statements', {id}, repeat('.', mqtd_statements - 1), mqtd_secret);
		  END IF;
		  {lost}
		  IF mqtd_staged IS DISTINCT FROM '{}' THEN
		    mqtd_ignored := mqtd_internal.note_staged({id}, {number}, mqtd_staged, {may_have_first});
		  END IF;
		  {last}
		  RETURN NEW;
		END`, holes))})
}

// stageFirst stages a transaction's first write to a commit MQT. It lists no row, and uses first_due. See commit.sql.
func (w writer) stageFirst(s staging.Source) string {
	return w.fill(`
		IF mqtd_alone AND mqtd_same IS NOT TRUE THEN
		  {insert}
		  IF FOUND THEN
		    INSERT INTO mqtd_internal.first_due VALUES ({id});
		    mqtd_ignored := mqtd_internal.set_note('due', {id}, TG_OP, mqtd_secret)
		      || mqtd_internal.set_note('queue', 0, mqtd_internal.note('queue', 0, mqtd_secret) || '({id})', mqtd_secret);
		  END IF;
		  RETURN NEW;
		END IF;`, sqltext.Holes{"insert": staging.ByOperation(func(operation string) string {
		return "INSERT INTO " + s.ID.StagingTable() + " (mqtd_weight" + s.Fields() + ")\n" + staging.ChangedRows(operation, s.SelectList) + ";"
	})})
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
	holes := sqltext.Holes{"columns": s.SelectList, "id": s.MQT.ID.String(), "others": ""}
	if s.Capture == catalog.ByStatement {
		holes["others"] = "IF EXISTS (SELECT FROM mqtd_new OFFSET 1) THEN\n  EXECUTE " + sqltext.Literal(sqltext.Fill(`
			SELECT NOT EXISTS (
			  SELECT FROM (SELECT row_number() OVER () AS mqtd_place{columns} FROM mqtd_old AS r) AS mqtd_went
			  FULL JOIN (SELECT row_number() OVER () AS mqtd_place{columns} FROM mqtd_new AS r) AS mqtd_came USING (mqtd_place)
			  WHERE record_image_eq(mqtd_went, mqtd_came) IS NOT TRUE)`, holes)) + " INTO mqtd_same;\nEND IF;"
	}
	return fromTrigger(s, sqltext.Fill(`
		IF TG_OP = 'UPDATE' AND mqtd_usual THEN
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
		ELSIF mqtd_usual THEN
		  {listed}
		ELSE
		  {unlisted}
		END IF;`, sqltext.Holes{"unlisted": unlisted, "listed": staging.ByOperation(func(operation string) string {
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

// alone is the condition that no other statement is under way, and the transaction has staged nothing. If so, it takes the statement's mark off.
// An upsert counts as two statements, of which the first to end is staged. The two must be merged together.
//
// RESET ALL empties the note of that, so whatever reads a source needs nothingDue too. That is a search, which a serializable writer avoids.
func (w writer) alone(s staging.Source) string {
	if s.Capture == catalog.ByRow {
		return "false"
	}
	conditions := "mqtd_usual"
	if s.InsertsOnly() {
		conditions += " AND TG_OP = 'INSERT'"
	}
	// A commit MQT that has been settled lists its rows.
	nothingStaged := "= ''"
	if w.Refresh == config.RefreshImmediate {
		nothingStaged = "IN ('', 'settled')"
	}
	return w.fill(`
		CASE
		  WHEN {conditions} AND current_setting('transaction_isolation') <> 'serializable'
		    AND mqtd_internal.note('statements', {id}, mqtd_secret) = '.' AND mqtd_internal.note('due', {id}, mqtd_secret) {nothing_staged}
		  THEN mqtd_internal.set_note('statements', {id}, '', mqtd_secret) IS NOT NULL
		  ELSE false
		END`, sqltext.Holes{"conditions": conditions, "nothing_staged": nothingStaged})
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
	oneRow := func(operation string) string {
		only := func(table string) string {
			return table + " AS r WHERE NOT EXISTS (SELECT FROM " + table + " OFFSET 1)"
		}
		if operation == "UPDATE" {
			return w.selectOneRow(operation, s.SelectList, "mqtd_old AS r", only("mqtd_new"))
		}
		return w.selectOneRow(operation, s.SelectList, only("mqtd_old"), only("mqtd_new"))
	}
	return sqltext.Fill(`
		IF mqtd_alone AND mqtd_same IS NOT TRUE THEN
		  {sum}
		  IF mqtd_is_one OR mqtd_sums IS NOT NULL THEN
		    {count}
		    {add}
		  END IF;
		END IF;`, sqltext.Holes{
		"sum": w.sumOneRowOr(w.sumUp(sums), "TG_OP", oneRow, ""), "count": w.countMerge(), "add": w.addSums(toMerge, "RETURN NEW;"),
	})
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
		IF mqtd_alone AND mqtd_same IS NOT TRUE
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
		      RETURN NEW;
		    END IF;
		  END;
		END IF;`, sqltext.Holes{"nothing_due": w.nothingDue(), "netting": netting, "merge": w.ID.MergeNowFunction()})
}
