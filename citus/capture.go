package citus

import (
	"cmp"
	"strings"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner"
	"github.com/mqtd/mqtd/staging"
)

// capture stages the changes to each shard of a table in the shard of another that lies beside it.
type capture struct {
	// name is that of the staging table.
	name, table, key, keyType string
	columns                   []planner.SourceColumn
	relevant                  string
}

func (p *Plan) triggers() []string {
	statements := staging.Trigger{
		Name: "refresh", Events: "AFTER DELETE OR UPDATE", Table: p.shared(callsName), Level: staging.EachStatement, Call: p.shared("refresh_shard()"), Firing: staging.Always,
	}.Create()
	if p.DistributesResult() {
		statements = append(statements, guard(p.m)...)
	} else {
		statements = append(statements, p.capturing(capture{name: outboxName, table: p.shared(resultName), key: keyColumn, keyType: p.keyType(), columns: p.partialColumns()})...)
	}
	// These come last, as writers wait from here on.
	for i, s := range p.sources {
		statements = append(statements, p.capturing(capture{stagedName(i), s.Quoted, s.Key, p.keyType(), s.Columns, s.Relevant})...)
	}
	return statements
}

// capturing creates statement triggers, which a shard move does not fire as it replays the rows that were written meanwhile.
// They depend on nothing that the user can drop, since Citus would not follow that to the shards.
func (p *Plan) capturing(c capture) []string {
	function := p.shared("fill_" + c.name + "()")
	statements := []string{p.captureFunction(function, c)}
	for _, on := range []struct{ event, tables string }{
		{"INSERT", "NEW TABLE AS mqtd_new"}, {"UPDATE", "OLD TABLE AS mqtd_old NEW TABLE AS mqtd_new"}, {"DELETE", "OLD TABLE AS mqtd_old"},
	} {
		statements = append(statements, staging.Trigger{
			Name: p.m.ID.Trigger(c.name + "_" + strings.ToLower(on.event)), Events: "AFTER " + on.event, Table: c.table,
			Level: "REFERENCING " + on.tables + " " + staging.EachStatement, Call: function, Firing: staging.Always,
		}.Create()...)
	}
	return statements
}

// captureFunction first looks at the table and at one row. If the columns in use have other names or types by now, or a dump has
// brought the tables back as local ones, it stages nothing and lets the write go on.
// The coordinator finds that change in its catalogs, and recomputes.
//
// It must catch no error: Citus would send the savepoint to the other nodes, which fails while it copies rows to them.
// And it must not trust the catalog rows of its snapshot, which may be older than the MQT or than a column's name.
//
// All shards of a node read the same changes to its copy of a reference table. So those carry an id for
// their statement, and each ticket lists the ones that its shard has taken.
func (p *Plan) captureFunction(name string, c capture) string {
	var selected, fields string
	var names []string
	checks := []string{"true"}
	expect := func(name, typeName string) {
		names = append(names, sqltext.Literal(name))
		checks = append(checks, "pg_typeof(r."+sqltext.Ident(name)+") = to_regtype("+sqltext.Literal(typeName)+")")
	}
	for _, column := range c.columns {
		selected, fields = selected+", r."+sqltext.Ident(column.Name), fields+", "+column.As
		expect(column.Name, cmp.Or(column.Type.Domain, column.Type.Name))
	}
	holes := sqltext.Holes{"staged": sqltext.Literal(p.shared(c.name)), "shard": "mqtd_whole"}
	last, using := "mqtd_batch", ""
	if c.key != "" {
		key := "r." + sqltext.Ident(c.key)
		expect(c.key, c.keyType)
		checks = append(checks, "num_nulls("+key+") = 0")
		holes["shard"], last, selected = "mqtd_whole, "+key, keyColumn, selected+", "+key
	} else {
		selected, using = selected+", $1", " USING gen_random_uuid()"
	}
	holes["names"], holes["checks"] = strings.Join(names, ", "), strings.Join(checks, "\nAND ")
	holes["look"] = sqltext.Fill(`
		IF TG_OP = 'INSERT' THEN
		  {new}
		ELSE
		  {old}
		END IF;`, sqltext.Holes{"new": lookAt("mqtd_new", holes), "old": lookAt("mqtd_old", holes)})
	holes["stage"] = staging.ByOperation(func(operation string) string {
		list := " (mqtd_weight" + fields + ", " + last + ")"
		rows := list + "\nSELECT * FROM (" + staging.ChangedRows(operation, selected) + ") AS mqtd_rows" + list
		if c.relevant != "" {
			rows += " WHERE " + c.relevant
		}
		return "EXECUTE 'INSERT INTO ' || mqtd_staged || " + sqltext.Literal(rows) + using + ";"
	})
	return sqltext.Fill(`
		CREATE FUNCTION {name} RETURNS trigger
		LANGUAGE plpgsql SECURITY DEFINER SET search_path = {path} SET standard_conforming_strings = on AS {body}`, sqltext.Holes{
		"name": name, "path": catalog.SafePath, "body": sqltext.Dollar(sqltext.Fill(`
			DECLARE
			  mqtd_whole regclass := to_regclass({staged});
			  mqtd_staged regclass;
			BEGIN
			  IF mqtd_whole IS NULL OR to_regclass('pg_catalog.pg_dist_partition') IS NULL THEN
			    RETURN NULL;
			  ELSIF NOT EXISTS (SELECT FROM pg_dist_partition WHERE logicalrelid = mqtd_whole) THEN
			    IF EXISTS (SELECT FROM pg_class WHERE oid = mqtd_whole) THEN
			      RETURN NULL;
			    END IF;
			  END IF;
			  {look}
			  IF mqtd_staged IS NULL THEN
			    RETURN NULL;
			  END IF;
			  {stage}
			  RETURN NULL;
			END`, holes)),
	})
}

// lookAt finds the staging shard, if the rows have the columns in use. A row of NULLs tells their present names.
func lookAt(rows string, holes sqltext.Holes) string {
	return sqltext.Fill(`
		IF (SELECT to_jsonb(r.*) ?& ARRAY[{names}]::text[] FROM (SELECT r.* FROM (SELECT) AS one LEFT JOIN `+rows+` AS r ON false) AS r) THEN
		  SELECT to_regclass(shard_name(mqtd_whole, get_shard_id_for_distribution_column({shard}))) INTO mqtd_staged
		  FROM `+rows+` AS r
		  WHERE {checks}
		  LIMIT 1;
		END IF;`, holes)
}

// forgetTaken has a node delete the changes to reference tables that none of its shards needs any more.
func (p *Plan) forgetTaken() string {
	var statements []string
	for i, s := range p.sources {
		if s.isReference() {
			statements = append(statements, "PERFORM "+p.shared("forget_taken")+"("+sqltext.Literal(p.shared(stagedName(i)))+");")
		}
	}
	return strings.Join(statements, "\n")
}
