package citus

import (
	"slices"
	"strconv"
	"strings"

	"github.com/mqtd/mqtd/deferred"
	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner"
)

// access creates the functions through which the coordinator reads the shards. Citus sees only their
// simple statements, and the server plans what is around them as it does any other query.
func (p *Plan) access() []string {
	statements := []string{
		"CREATE TABLE " + p.shared(tallyName) + " AS SELECT 0::bigint AS versions, NULL::bigint AS stamp", p.visitFunction(), p.factsFunction(), p.standingFunction(),
	}
	if p.DistributesResult() {
		return statements
	}
	var names, declarations []string
	for _, c := range p.ShardColumns {
		names, declarations = append(names, c.Name), append(declarations, c.Name+" "+c.Type.Declaration())
	}
	holes := sqltext.Holes{
		"columns": sqltext.List(names), "result": p.shared(resultName), "outbox": p.shared(outboxName), "gathering": p.gatheringSetting(), "over_budget": planner.OverBudget,
	}
	rows := func(name, traits, body string, first ...string) []string {
		var casts []string
		for _, c := range p.ShardColumns {
			casts = append(casts, c.Type.Cast(c.Name))
		}
		holes["casts"] = sqltext.List(casts)
		return []string{
			"CREATE TYPE " + p.local(name+"_row") + " AS " + sqltext.Parens(strings.Join(slices.Concat(first, declarations), ",\n")),
			"CREATE FUNCTION " + p.local(name+"_rows") + "() RETURNS SETOF " + p.local(name+"_row") + " LANGUAGE plpgsql " + traits + " AS " +
				sqltext.Dollar(sqltext.Fill(body, holes)),
		}
	}
	return slices.Concat(statements,
		rows("partial", "STABLE ROWS 100000", `
			BEGIN
			  IF current_setting('{gathering}', true) = 'yes' THEN
			    RAISE SQLSTATE '{over_budget}' USING MESSAGE = 'the merge needs the results of all shards';
			  END IF;
			  RETURN QUERY SELECT {columns} FROM {result};
			END`),
		rows("outbox", "VOLATILE", `
			BEGIN
			  RETURN QUERY DELETE FROM {outbox} WHERE true RETURNING mqtd_weight, {casts};
			END`, "mqtd_weight integer"))
}

// visitFunction refreshes every shard, and sums up their tickets. A node has lost commits if the shards started from other versions than the tally has.
//
// A new connection to a worker costs more than a small merge, so Citus is told to wait longer than usual before it opens another.
// Its write names the reference tables so that Citus picks the connections through which this transaction has written those, if it has.
func (p *Plan) visitFunction() string {
	var mentions []string
	for _, s := range p.sources {
		if s.isReference() {
			mentions = append(mentions, "EXISTS (SELECT FROM "+s.Quoted+")")
		}
	}
	holes := sqltext.Holes{
		"tickets": p.shared(ticketsName), "calls": p.shared(callsName), "tally": p.shared(tallyName), "mentions": "true", "forget_taken": p.forgetTaken(),
	}
	if len(mentions) > 0 {
		holes["mentions"] = strings.Join(mentions, " OR ")
	}
	return "CREATE FUNCTION " + p.local("visit_shards") + "(afresh boolean, OUT result mqtd_internal.job_result, OUT lost_commits boolean)\n" +
		"LANGUAGE plpgsql SET citus.executor_slow_start_interval = '100ms' AS " + sqltext.Dollar(sqltext.Fill(`
		DECLARE
		  ticket record;
		  old_versions bigint := 0;
		  new_versions bigint := 0;
		BEGIN
		  IF afresh THEN
		    UPDATE {calls} SET unused = true WHERE {mentions};
		  ELSE
		    DELETE FROM {calls} WHERE {mentions};
		  END IF;
		  result := ROW(NULL, NULL, false, false, 0, 0, 0, 0, NULL, NULL);
		  -- Citus is slow to plan an aggregate.
		  FOR ticket IN SELECT recomputed, mixed, changes, updated, deleted, inserted, old_version, version FROM {tickets} LOOP
		    result.gap := least(result.gap, ticket.recomputed);
		    result.mixed := result.mixed OR ticket.mixed OR ticket.recomputed IS NOT NULL;
		    result.changes := result.changes + ticket.changes;
		    result.updated := result.updated + ticket.updated;
		    result.deleted := result.deleted + ticket.deleted;
		    result.inserted := result.inserted + ticket.inserted;
		    old_versions := old_versions + ticket.old_version;
		    new_versions := new_versions + ticket.version;
		  END LOOP;
		  lost_commits := old_versions <> (SELECT versions FROM {tally});
		  UPDATE {tally} SET versions = new_versions WHERE versions <> new_versions;
		  {forget_taken}
		END`, holes))
}

// factsFunction gives what the coordinator's catalogs say of the sources.
func (p *Plan) factsFunction() string {
	var calls []string
	for i, s := range p.sources {
		columns := []string{}
		for _, c := range s.Columns {
			columns = append(columns, sqltext.Literal(c.Name))
		}
		calls = append(calls, sqltext.Fill("mqtd_internal.citus_facts({id}, {number}, {table}, ARRAY[{columns}]::text[],\n  {layout})", sqltext.Holes{
			"id": p.m.ID.String(), "number": strconv.Itoa(i + 1), "table": sqltext.Literal(s.Quoted), "columns": strings.Join(columns, ", "), "layout": sqltext.Literal(s.Layout),
		}))
	}
	return "CREATE FUNCTION " + p.local("shard_facts") + "() RETURNS mqtd_internal.fact[] LANGUAGE sql STABLE AS " + sqltext.Dollar("SELECT "+strings.Join(calls, "\n|| "))
}

// standingFunction counts the changes that wait on the shards, and tells whether one of them has to be recomputed.
func (p *Plan) standingFunction() string {
	var counts []string
	for i, s := range p.sources {
		count := "SELECT count(*) FROM " + p.shared(stagedName(i))
		if s.isReference() {
			count = "SELECT coalesce(max(" + p.shared("count_untaken") + "(" + sqltext.Literal(p.shared(stagedName(i))) + ", taken)), 0) FROM " + p.shared(ticketsName)
		}
		counts = append(counts, "pending := pending + ("+count+");")
	}
	return "CREATE FUNCTION " + p.local("shard_standing") + "(OUT pending bigint, OUT is_current boolean) LANGUAGE plpgsql STABLE AS " + sqltext.Dollar(sqltext.Fill(`
		DECLARE
		  shard_versions bigint;
		BEGIN
		  pending := 0;
		  {counts}
		  SELECT coalesce(bool_and({is_current}(shard, facts)), true), coalesce(sum(version), 0) INTO is_current, shard_versions FROM {tickets};
		  -- This is no gap, as it is also so for a moment while a refresh commits.
		  IF pending = 0 AND shard_versions <> (SELECT versions FROM {tally}) THEN
		    pending := 1;
		  END IF;
		END`, sqltext.Holes{"counts": strings.Join(counts, "\n"), "tickets": p.shared(ticketsName), "tally": p.shared(tallyName), "is_current": p.shared("is_current")}))
}

// Jobs creates the functions among which a refresh picks, as deferred.Jobs does for one server.
func (p *Plan) Jobs(settings catalog.Settings) []string {
	holes := sqltext.Holes{"visit": p.local("visit_shards"), "find_gap": p.findGap(), "gather": "", "regather": ""}
	var statements []string
	if !p.DistributesResult() {
		statements, holes["gather"] = p.gatheringCode(settings)
		holes["regather"] = p.updateResult("regather")
	}
	holes["merge"] = p.updateResult("merge_shards")
	return append(statements,
		p.resultFunction("merge_shards", settings.ForMerging(), sqltext.Fill(`
			DECLARE
			  mqtd_visit record := {visit}(false);
			BEGIN
			  mqtd_result := mqtd_visit.result;
			  {gather}
			END`, holes)),
		p.quickRefresh(holes["merge"]),
		deferred.JobFunction(p.m.ID.MergeFunction(), settings, "mqtd_found record;", sqltext.Fill(`
			{find_gap}
			IF mqtd_found.gap IS NULL THEN
			  {merge}
			ELSE
			  mqtd_result.gap := mqtd_found.gap;
			END IF;
			mqtd_result.observed := CASE WHEN mqtd_found.changed THEN mqtd_found.observed END;`, holes)),
		deferred.JobFunction(p.m.ID.RebuildFunction(), settings, "mqtd_found record;", sqltext.Fill(`
			{find_gap}
			mqtd_result := ({visit}(true)).result;
			{regather}
			mqtd_result.observed := mqtd_found.observed;`, holes)),
		p.replaceJob(settings))
}

// gatheringCode creates the ways in which the coordinator can take the shards' changes: it adds them up in place, merges
// them, or recomputes its half. The statement that it returns follows a visit, and tries those in that order.
func (p *Plan) gatheringCode(settings catalog.Settings) (code []string, statement string) {
	code = []string{
		p.resultFunction("regather", settings.With("work_mem", catalog.WorkMemory), p.regather()),
		p.resultFunction("gather", settings.ForMerging(), p.gather()),
	}
	regather := p.updateResult("regather") + "\nmqtd_result.mixed := true;"
	attempts := orElse(p.whileGathering(p.updateResult("gather")), regather)
	if first := p.Gathering[0]; len(p.Gathering) == 1 && addsInPlace(first) {
		code = slices.Concat(code, first.Sums.InPlace.Code, []string{p.resultFunction("add_up", forSums(settings), p.coordinatorSums())})
		attempts = orElse(p.whileGathering(p.updateResult("add_up")), attempts)
	}
	return code, sqltext.Fill(`
		IF mqtd_visit.lost_commits THEN
		  {regather}
		  mqtd_result.gap := 'a node has lost commits, as in a failover';
		ELSIF mqtd_result.updated + mqtd_result.deleted + mqtd_result.inserted > 0 OR {clock} THEN
		  {attempts}
		END IF;`, sqltext.Holes{"regather": regather, "clock": strconv.FormatBool(p.Whole.Clock), "attempts": attempts})
}

// resultFunction creates a function on the coordinator that takes a job's result so far, and returns it with its own work.
func (p *Plan) resultFunction(name string, settings catalog.Settings, body string) string {
	return sqltext.Fill(`
		CREATE FUNCTION {name}(INOUT mqtd_result mqtd_internal.job_result) LANGUAGE plpgsql
		{settings}
		AS {body}`, sqltext.Holes{"name": p.local(name), "settings": settings.Clauses(), "body": sqltext.Dollar(body)})
}

// updateResult is a statement that calls such a function.
func (p *Plan) updateResult(name string) string {
	return "mqtd_result := " + p.local(name) + "(mqtd_result);"
}

// gatheringSetting is 'yes' while the coordinator merges the shards' changes.
func (p *Plan) gatheringSetting() string { return "mqtd.gathering_" + p.m.ID.String() }

func (p *Plan) whileGathering(statement string) string {
	return sqltext.Fill(`
		PERFORM set_config('{gathering}', 'yes', true);
		{statement}
		PERFORM set_config('{gathering}', '', true);`, sqltext.Holes{"gathering": p.gatheringSetting(), "statement": statement})
}

// regather is the body of a function that recomputes each of the coordinator's plans from the partial results.
func (p *Plan) regather() string {
	var statements []string
	for _, plan := range p.Gathering {
		statements = append(statements, deferred.RebuildOrLoad(plan, func(statement planner.Statement) string {
			return "WITH " + statement.With + "\nSELECT " + statement.Counts + "\nINTO mqtd_result.updated, mqtd_result.deleted, mqtd_result.inserted;"
		}))
	}
	return sqltext.Fill(`
		BEGIN
		  DELETE FROM {outbox} WHERE true;
		  {statements}
		END`, sqltext.Holes{"outbox": p.shared(outboxName), "statements": strings.Join(statements, "\n")})
}

// gather is the body of a function that passes the changes of the partial results through each of those plans. The first takes all their columns.
func (p *Plan) gather() string {
	budget, rows := planner.DefaultBudget(), p.local("outbox_rows")+"()"
	var statements []string
	for i, plan := range p.Gathering {
		input := plan.Sources[0].Net(changesIn(plan, rows), budget)
		if i == 0 {
			names, _ := namesAndTypes(p.ShardColumns)
			statements, input = append(statements, "mqtd_taken := "+input+";"), "mqtd_taken"
			rows = "unnest(mqtd_taken) AS mqtd_partial (mqtd_weight, " + sqltext.List(names) + ")"
		}
		statements = append(statements, "mqtd_read := "+plan.Call(plan.Program.Input([]string{input}), budget)+";", "mqtd_counts := "+plan.Apply+"(mqtd_read);")
	}
	return sqltext.Fill(`
		DECLARE
		  mqtd_taken {type}[];
		  mqtd_read record;
		  mqtd_counts record;
		BEGIN
		  {statements}
		  mqtd_result.mixed := mqtd_result.mixed OR mqtd_read.mixed;
		  {counts}
		END`, sqltext.Holes{"type": p.Gathering[0].Sources[0].ChangeType, "statements": strings.Join(statements, "\n"), "counts": keepCounts("mqtd_result")})
}

// changesIn selects, from changes of the partial results, those of a plan's source.
func changesIn(plan *planner.Plan, rows string) string {
	selected := "SELECT " + planner.Weight
	for _, c := range plan.Sources[0].Columns {
		selected += ", " + c.Name + " AS " + c.As
	}
	return selected + " FROM " + rows
}

func (p *Plan) replaceJob(settings catalog.Settings) string {
	if p.DistributesResult() {
		return overwriteJob(p.m, settings)
	}
	return deferred.ReplaceJob(p.m, p.Whole, nil, settings)
}

// overwriteJob recomputes a distributed MQT through the plain query. The coordinator cannot address its rows one by one, so it writes all.
func overwriteJob(m *catalog.MQT, settings catalog.Settings) string {
	return deferred.JobFunction(m.ID.ReplaceFunction(), settings, "", "mqtd_result := mqtd_internal.overwrite_distributed("+m.ID.String()+");")
}

// Unplanned creates the guard and the only job of a distributed MQT that the shards can no longer maintain.
func Unplanned(m *catalog.MQT, settings catalog.Settings) []string {
	return slices.Concat([]string{pg.OneConnectionPerWorker}, onWorkers(m, guard(m)), []string{overwriteJob(m, settings)})
}
