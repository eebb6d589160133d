package citus

import (
	_ "embed"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/mqtd/mqtd"
	"github.com/mqtd/mqtd/deferred"
	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner"
)

//go:embed worker.sql
var workerSQL string

var (
	routineName = regexp.MustCompile(`(?m)^CREATE OR REPLACE FUNCTION mqtd_internal\.(\w+)`)
	comment     = regexp.MustCompile(`(?m)^--.*$`)
)

// routines creates the functions that all shards of the MQT share. Citus passes on one statement at a time.
func (p *Plan) routines(settings catalog.Settings) []string {
	stepRoutines, _ := mqtd.Sources.ReadFile("planner/routines.sql") // Reading embedded files cannot fail.
	names := []string{"lap"}
	for _, match := range routineName.FindAllSubmatch(stepRoutines, -1) {
		names = append(names, string(match[1]))
	}
	called := regexp.MustCompile(`\bmqtd_internal\.(` + strings.Join(names, "|") + `)\b`)
	relocate := func(sql string) string { return called.ReplaceAllString(sql, p.shared("${1}")) }

	text := strings.ReplaceAll(workerSQL, "mqtd_shards", p.m.ID.ShardSchema()) + "\n" + relocate(string(stepRoutines))
	var statements []string
	for _, rest := range strings.Split(comment.ReplaceAllString(text, ""), "\nCREATE ")[1:] {
		statements = append(statements, "CREATE "+strings.TrimSuffix(strings.TrimSpace(rest), ";"))
	}
	return append(statements, p.tablesFunction(),
		"CREATE FUNCTION "+p.shared("code")+"() RETURNS text LANGUAGE sql IMMUTABLE AS "+
			sqltext.Dollar("SELECT "+sqltext.Dollar(relocate(strings.Join(p.shardCode(settings), ";\n\n")))))
}

// watched names the tables whose facts a ticket holds.
func (p *Plan) watched() (names []string) {
	for i := range p.sources {
		names = append(names, sourceName(i))
	}
	return append(names, resultName)
}

// tablesFunction lists the table for each token. It finds a distributed MQT by its guard, as that may be renamed at any time.
func (p *Plan) tablesFunction() string {
	var rows []string
	add := func(name, whole string) {
		rows = append(rows, "('"+name+"', "+whole+", "+strconv.FormatBool(slices.Contains(p.watched(), name))+")")
	}
	own := func(name string) { add(name, "to_regclass("+sqltext.Literal(p.shared(name))+")") }
	own(ticketsName)
	for i, s := range p.sources {
		add(sourceName(i), "to_regclass("+sqltext.Literal(s.Quoted)+")")
		own(stagedName(i))
	}
	for _, store := range p.Shard.Stores {
		own(p.storeName(store.Table))
	}
	if p.DistributesResult() {
		add(resultName, "(SELECT logicalrelid FROM pg_trigger JOIN pg_dist_partition ON logicalrelid = tgrelid WHERE tgfoid = to_regproc("+
			sqltext.Literal(p.shared("guard"))+") LIMIT 1)")
	} else {
		own(resultName)
	}
	return "CREATE FUNCTION " + p.shared("tables") + "() RETURNS TABLE (name text, whole regclass, watched boolean) LANGUAGE sql STABLE AS " +
		sqltext.Dollar("VALUES\n  "+strings.Join(rows, ",\n  "))
}

// shardCode creates the code of one shard, once create_code has filled in its tokens.
func (p *Plan) shardCode(settings catalog.Settings) []string {
	var code []string
	for i, s := range p.sources {
		// A body that is text depends on no column, so nothing that is left on a worker can block the user's DDL. The server inlines it.
		rows := s.View + "_rows()"
		code = append(code, s.CreateChangeType(),
			"CREATE FUNCTION "+rows+" RETURNS SETOF record LANGUAGE sql STABLE AS "+sqltext.Dollar("SELECT 0, * FROM "+sqltext.Parens(s.AliasQuery(p.token(sourceName(i))))+" AS r"),
			"CREATE VIEW "+s.View+" AS SELECT "+strings.TrimPrefix(fields(s.Source), ", ")+" FROM "+rows+
				" AS ("+strings.Join(slices.Insert(s.Declarations(), 0, "mqtd_first integer"), ", ")+")")
	}
	var watched []string
	for i, name := range p.watched() {
		table := sqltext.Literal(p.token(name))
		// Were the code of several shards to depend on one table, the connections through which Citus drops them could deadlock.
		if i < len(p.sources) && p.sources[i].isReference() {
			watched = append(watched, "to_regclass("+table+")")
		} else {
			watched = append(watched, table+"::regclass")
		}
	}
	// A store has more columns here than the plan knows of.
	for _, store := range p.Shard.Stores {
		var columns []string
		for _, c := range store.Columns {
			columns = append(columns, c.Name+" "+c.Type.Declaration())
		}
		code = append(code, "CREATE TYPE "+store.Table+"_columns AS ("+strings.Join(columns, ", ")+")")
	}
	if code = append(code, p.Shard.Code...); addsInPlace(p.Shard) {
		code = append(append(code, p.Shard.Sums.InPlace.Code...), p.ticketFunction("add_up", forSums(settings), p.shardSums()))
	}
	code = slices.Concat(code, []string{
		p.mergeFunction(settings), p.rebuildFunction(settings), p.shardRefreshFunction(settings),
		// This goes when the shard leaves the worker.
		"CREATE FUNCTION " + p.watchedTables() + " RETURNS regclass[] LANGUAGE sql STABLE\nRETURN ARRAY[" + sqltext.List(watched) + "]",
	})
	for i := range code {
		for _, store := range p.Shard.Stores {
			code[i] = strings.ReplaceAll(code[i], "SETOF "+store.Table+"\n", "SETOF "+store.Table+"_columns\n")
			code[i] = regexp.MustCompile(regexp.QuoteMeta(store.Table)+`\b`).ReplaceAllLiteralString(code[i], p.token(p.storeName(store.Table)))
		}
		code[i] = strings.ReplaceAll(code[i], p.ofShard(""), p.shared("shard_"))
	}
	return code
}

// ofShard names an object of the shards' plan, as the planner does.
func (p *Plan) ofShard(name string) string {
	return planner.Schema + "." + p.shardPrefix() + "_" + name
}

// fields lists a source's columns, each after a comma.
func fields(s planner.Source) (list string) {
	for _, c := range s.Columns {
		list += ", " + c.As
	}
	return list
}

func (p *Plan) watchedTables() string { return p.ofShard("watched()") }

// batch is a WITH list that takes a shard's staged changes. Its last query, mqtd_batch, has what goes on the ticket.
func (p *Plan) batch() string {
	var queries, counts []string
	batches := []string{"SELECT NULL::uuid WHERE false"}
	for i, s := range p.sources {
		name, table := "mqtd_"+stagedName(i), p.token(stagedName(i))
		rows := "DELETE FROM " + table + " WHERE true RETURNING *"
		if s.isReference() {
			rows = "SELECT * FROM " + table + " WHERE mqtd_batch NOT IN (SELECT unnest(mqtd_ticket.taken))"
			batches = append(batches, "SELECT mqtd_batch FROM "+table)
		}
		queries, counts = append(queries, name+" AS ("+rows+"),"), append(counts, "(SELECT count(*) FROM "+name+")")
	}
	return sqltext.Fill(`
		{queries}
		mqtd_batch AS MATERIALIZED (
		  SELECT {facts}({shard}, {watched}) AS facts,
		    ARRAY({batches}) AS taken,
		    {counts} AS changes
		)`, sqltext.Holes{
		"queries": strings.Join(queries, "\n"), "facts": p.shared("facts"), "shard": p.token("shard"), "watched": p.watchedTables(),
		"batches": strings.Join(batches[min(1, len(batches)-1):], " UNION "), "counts": strings.Join(counts, " + "),
	})
}

// ticketFunction creates a function that takes a shard's ticket, and returns the next.
func (p *Plan) ticketFunction(name string, settings catalog.Settings, body string) string {
	return sqltext.Fill(`
		CREATE FUNCTION {name}(INOUT mqtd_ticket {tickets}) LANGUAGE plpgsql
		{settings}
		AS {body}`, sqltext.Holes{"name": p.ofShard(name), "tickets": p.token(ticketsName), "settings": settings.Clauses(), "body": sqltext.Dollar(body)})
}

// mergeFunction raises an error where the shard has to be recomputed. As on one server, that is quicker once there are four changes for every ten rows.
func (p *Plan) mergeFunction(settings catalog.Settings) string {
	var arguments, distributed []string
	for i, s := range p.sources {
		arguments = append(arguments, s.Net(p.stagedRows(i), planner.DefaultBudget()))
		if !s.isReference() {
			distributed = append(distributed, sqltext.Literal(p.token(sourceName(i)))+"::regclass")
		}
	}
	return p.ticketFunction("merge", settings.ForMerging().With("plan_cache_mode", "force_generic_plan"), sqltext.Fill(`
		DECLARE
		  mqtd_read record;
		  mqtd_counts record;
		BEGIN
		  WITH {batch}
		  SELECT facts, taken, changes, CASE
		    WHEN facts IS DISTINCT FROM mqtd_ticket.facts OR changes = 0 AND NOT {clock} THEN NULL
		    WHEN CASE WHEN changes > 5000 THEN changes > 0.4 * (SELECT sum(reltuples) FROM pg_class WHERE oid IN ({distributed}) AND reltuples > 0) END
		      THEN CASE WHEN {outran}('Take the captured changes', 'rows', true) THEN NULL::{changeset} END
		    ELSE {changes}
		  END AS changeset
		  INTO mqtd_read
		  FROM mqtd_batch;
		  IF mqtd_read.facts IS DISTINCT FROM mqtd_ticket.facts THEN
		    RAISE SQLSTATE '{moved}';
		  END IF;
		  mqtd_ticket.taken := mqtd_read.taken;
		  mqtd_ticket.changes := mqtd_read.changes;
		  IF (mqtd_read.changeset).mixed IS NOT NULL THEN
		    mqtd_counts := {apply}(mqtd_read.changeset);
		    mqtd_ticket.mixed := (mqtd_read.changeset).mixed;
		    {counts}
		  END IF;
		END`, sqltext.Holes{
		"batch": p.batch(), "clock": strconv.FormatBool(p.Shard.Clock), "distributed": strings.Join(distributed, ", "), "outran": p.Shard.Program.Outran,
		"changeset": p.Shard.Changeset, "changes": p.Shard.Call(p.Shard.Program.Input(arguments), planner.DefaultBudget()), "apply": p.Shard.Apply, "moved": unfitTicket,
		"counts": keepCounts("mqtd_ticket"),
	}))
}

// unfitTicket is the SQLSTATE with which a shard's merge gives up on other facts than its ticket has.
const unfitTicket = "MQ010"

// stagedRows selects a source's changes from the batch, with the modifiers that a staging table leaves out.
func (p *Plan) stagedRows(i int) string {
	list := planner.Weight
	for _, c := range p.sources[i].Columns {
		list += ", " + c.Type.Cast(c.As) + " AS " + c.As
	}
	return "SELECT " + list + " FROM mqtd_" + stagedName(i)
}

func (p *Plan) rebuildFunction(settings catalog.Settings) string {
	return p.ticketFunction("rebuild", settings.With("work_mem", catalog.WorkMemory), sqltext.Fill(`
		BEGIN
		  {recompute}
		END`, sqltext.Holes{"recompute": deferred.RebuildOrLoad(p.Shard, func(statement planner.Statement) string {
		return sqltext.Fill(`
			WITH {batch},
			{writes}
			SELECT facts, taken, changes,
			  {counts}
			INTO mqtd_ticket.facts, mqtd_ticket.taken, mqtd_ticket.changes, mqtd_ticket.updated, mqtd_ticket.deleted, mqtd_ticket.inserted
			FROM mqtd_batch;`, sqltext.Holes{"batch": p.batch(), "writes": statement.With, "counts": statement.Counts})
	})}))
}

// newVersion is random, as the counts that two nodes have lost could cancel out. It has 44 bits, so that a bigint holds the sum for all shards.
const newVersion = "uuid_hash_extended(gen_random_uuid(), 0) >> 20"

// shardRefreshFunction needs a distribution value that belongs to the shard, for the rows that it stores. A shard that never had one has nothing to store.
func (p *Plan) shardRefreshFunction(settings catalog.Settings) string {
	var keys, tables []string
	first := func(column, table string) { keys = append(keys, "(SELECT "+column+" FROM "+p.token(table)+" LIMIT 1)") }
	for i, s := range p.sources {
		if tables = append(tables, p.token(sourceName(i))); !s.isReference() {
			first(sqltext.Ident(s.Key), sourceName(i))
			first(keyColumn, stagedName(i))
		}
	}
	if p.DistributesResult() {
		keys = append(keys, "(SELECT "+p.Shard.Output.Columns[p.ResultKey].Name+" FROM "+p.Shard.Output.View+" LIMIT 1)")
	}
	merge := orElse("mqtd_ticket := "+p.ofShard("merge")+"(mqtd_ticket);", sqltext.Fill(`
		mqtd_ticket.recomputed := CASE SQLSTATE
		  WHEN '{unfit}' THEN 'a shard was moved, split, truncated or altered'
		  WHEN '{over_budget}' THEN 'a shard had too many changes to merge'
		  ELSE 'merging the changes of a shard raised the error ' || SQLSTATE
		END;`, sqltext.Holes{"unfit": unfitTicket, "over_budget": planner.OverBudget}))
	if addsInPlace(p.Shard) {
		merge = orElse("mqtd_ticket := "+p.ofShard("add_up")+"(mqtd_ticket);", merge)
	}
	return sqltext.Fill(`
		CREATE FUNCTION {name}(mqtd_afresh boolean) RETURNS void LANGUAGE plpgsql
		{settings}
		AS {body}`, sqltext.Holes{"name": p.ofShard("refresh"), "settings": settings.Clauses(), "body": sqltext.Dollar(sqltext.Fill(`
			DECLARE
			  mqtd_ticket {tickets};
			BEGIN
			  LOCK {tables} IN ACCESS SHARE MODE;
			  IF current_setting('transaction_isolation') <> 'read committed' THEN
			    PERFORM {check_snapshot}({watched});
			  END IF;
			  -- Shards that were joined bring a ticket each.
			  FOR mqtd_ticket IN DELETE FROM {tickets} WHERE true RETURNING * LOOP
			  END LOOP;
			  IF mqtd_ticket.{key} IS NULL THEN
			    mqtd_ticket.{key} := coalesce({keys});
			    IF mqtd_ticket.{key} IS NULL THEN
			      RETURN;
			    END IF;
			  END IF;
			  PERFORM set_config('mqtd.shard_key', mqtd_ticket.{key}::text, true), set_config('{writing}', 'yes', true);
			  mqtd_ticket := ROW({shard}, CASE WHEN NOT mqtd_afresh THEN mqtd_ticket.facts END, mqtd_ticket.taken, NULL, false, 0, 0, 0, 0,
			    coalesce(mqtd_ticket.version, 0), coalesce(mqtd_ticket.version, 0), mqtd_ticket.{key});
			  IF mqtd_ticket.facts IS NOT NULL THEN
			    {merge}
			  END IF;
			  IF mqtd_ticket.facts IS NULL OR mqtd_ticket.recomputed IS NOT NULL THEN
			    mqtd_ticket := {rebuild}(mqtd_ticket);
			  END IF;
			  IF mqtd_ticket.updated + mqtd_ticket.deleted + mqtd_ticket.inserted > 0 THEN
			    mqtd_ticket.version := {new_version};
			  END IF;
			  INSERT INTO {tickets} SELECT mqtd_ticket.*;
			  IF cardinality(mqtd_ticket.taken) > 0 THEN
			    {forget_taken}
			  END IF;
			  PERFORM set_config('{writing}', '', true);
			END`, sqltext.Holes{
		"tickets": p.token(ticketsName), "tables": sqltext.List(tables), "check_snapshot": p.shared("check_snapshot"), "watched": p.watchedTables(),
		"key": keyColumn, "keys": strings.Join(keys, ",\n  "), "writing": writingSetting(p.m), "shard": p.token("shard"),
		"merge": merge, "rebuild": p.ofShard("rebuild"), "new_version": newVersion, "forget_taken": p.forgetTaken(),
	}))})
}
