package citus

import (
	"slices"
	"strconv"
	"strings"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner"
	"github.com/mqtd/mqtd/planner/schema"
	"github.com/mqtd/mqtd/staging"
)

// The tables in an MQT's schema, besides its stores and staging tables.
const (
	// callsName stays empty. A DELETE on it refreshes each shard, and an UPDATE recomputes each.
	callsName   = "calls"
	ticketsName = "tickets"
	// resultName holds the partial results, unless the MQT itself takes its place.
	resultName = "result"
	// outboxName holds their changes, for the moment until the coordinator takes them.
	outboxName = "outbox"
	// tallyName is only on the coordinator. It has the sum of the shards' versions that the last refresh saw, and the stamp for a quick refresh.
	tallyName = "tally"
)

// keyColumn is the distribution column of each of those tables. Its value only keeps a row with its shard.
const keyColumn = "mqtd_key"

// busyOptions have a worker vacuum a table whose rows come and go all the time, and never lock it to cut off its end.
const busyOptions = "autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 500, autovacuum_analyze_threshold = 2000000000, vacuum_truncate = off"

// shared names an object in the MQT's schema, which every node has.
func (p *Plan) shared(name string) string { return p.m.ID.ShardSchema() + "." + name }

// local names one on the coordinator.
func (p *Plan) local(name string) string { return planner.Schema + "." + p.m.ID.Prefix() + "_" + name }

// token stands for a shard's own part of a table, in the text of its code.
func (p *Plan) token(name string) string { return p.shared(sqltext.Ident(name)) }

// shardPrefix starts the names in the shards' plan.
func (p *Plan) shardPrefix() string { return p.m.ID.Prefix() + "_shard" }

func (p *Plan) storeName(table string) string {
	return strings.TrimPrefix(table, planner.Schema+"."+p.shardPrefix()+"_")
}

func stagedName(i int) string { return "staged_" + strconv.Itoa(i+1) }

func sourceName(i int) string { return "source_" + strconv.Itoa(i+1) }

func column(name, typeName string) schema.Column {
	return schema.Column{Name: name, Type: schema.Type{Name: typeName, Sortable: true}}
}

// staged returns the columns of a staging table for some columns.
func staged(columns []planner.SourceColumn, types []string) []schema.Column {
	all := []schema.Column{column(planner.Weight, "integer")}
	for i, c := range columns {
		c.Type.Name = types[i]
		all = append(all, schema.Column{Name: c.As, Type: c.Type})
	}
	return all
}

// partialColumns are those of the partial results, as a source of the outbox.
func (p *Plan) partialColumns() (columns []planner.SourceColumn) {
	for _, c := range p.ShardColumns {
		columns = append(columns, planner.SourceColumn{Name: c.Name, As: c.Name, Type: c.Type})
	}
	return columns
}

func (p *Plan) tables() []string {
	statements := slices.Concat(
		p.colocated(callsName, []schema.Column{column("unused", "boolean")}, "fillfactor = 100"),
		p.colocated(ticketsName, []schema.Column{
			column("shard", "bigint"), column("facts", "text"), column("taken", "uuid[]"), column("recomputed", "text"), column("mixed", "boolean"),
			column("changes", "bigint"), column("updated", "bigint"), column("deleted", "bigint"), column("inserted", "bigint"),
			column("old_version", "bigint"), column("version", "bigint"),
		}, "vacuum_truncate = off"))
	for i, s := range p.sources {
		if columns := staged(s.Columns, s.Types); s.isReference() {
			name := p.shared(stagedName(i))
			statements = slices.Concat(statements, movable(name, append(columns, column("mqtd_batch", "uuid")), busyOptions, "mqtd_batch"),
				[]string{"SELECT create_reference_table(" + sqltext.Literal(name) + ")"})
		} else {
			statements = append(statements, p.colocated(stagedName(i), columns, busyOptions)...)
		}
	}
	for _, store := range p.Shard.Stores {
		statements = append(statements, p.colocated(p.storeName(store.Table), store.Columns, "fillfactor = 85")...)
	}
	if p.DistributesResult() {
		return append(statements, sqltext.Fill("CALL mqtd_internal.distribute_result({id}, {key}, {model})",
			sqltext.Holes{"id": p.m.ID.String(), "key": strconv.Itoa(p.ResultKey + 1), "model": sqltext.Literal(p.model.Quoted)}))
	}
	return slices.Concat(statements,
		p.colocated(resultName, p.ShardColumns, "fillfactor = 85"), p.colocated(outboxName, staged(p.partialColumns(), p.partialTypes), busyOptions))
}

// colocated creates a table with a shard beside each of the sources'. A shard's code sets the key that its rows get.
func (p *Plan) colocated(name string, columns []schema.Column, options string) []string {
	key := column(keyColumn, p.model.KeyType+" NOT NULL DEFAULT CAST(current_setting('mqtd.shard_key') AS "+p.keyType()+")")
	return append(movable(p.shared(name), append(slices.Clone(columns), key), options, keyColumn),
		"SELECT create_distributed_table("+sqltext.Literal(p.shared(name))+", '"+keyColumn+"', colocate_with => "+sqltext.Literal(p.model.Quoted)+")")
}

// keyType is that of the distribution column, without its collation.
func (p *Plan) keyType() string {
	name, _, _ := strings.Cut(p.model.KeyType, " COLLATE ")
	return name
}

// movable creates a table that Citus can copy to another node while it is written. That finds a row
// by all its values, so where one of those has no equality, the rows get an id.
func movable(name string, columns []schema.Column, options, key string) []string {
	if canMatchRows(columns) {
		return []string{staging.CreateTable(name, columns, options), "ALTER TABLE " + name + " REPLICA IDENTITY FULL"}
	}
	id := column("mqtd_id", "uuid DEFAULT gen_random_uuid()")
	return []string{staging.CreateTable(name, append(columns, id), options), "ALTER TABLE " + name + " ADD PRIMARY KEY (" + key + ", mqtd_id)"}
}

// indexes are those of the shards' plan, on the distributed tables.
func (p *Plan) indexes() (indexes []planner.Index) {
	for i, index := range p.Shard.Indexes {
		index.Name = p.m.ID.IndexPrefix() + "shard_" + strconv.Itoa(i+1)
		if index.Store != "" {
			index.Store = p.shared(p.storeName(index.Store))
		} else if !p.DistributesResult() {
			index.Store = p.shared(resultName)
		}
		indexes = append(indexes, index)
	}
	return indexes
}

// guard keeps others from writing a distributed MQT. Citus puts no trigger for TRUNCATE on a shard, so that shows in its ticket.
// It also stops a complete refresh through the plain query during a split, as that does not pass through refresh_shard.
// The second trigger only stands in the place of the one that a local MQT has: what it would see are the rows of a shard move.
func guard(m *catalog.MQT) []string {
	function := m.ID.ShardSchema() + ".guard()"
	return slices.Concat([]string{sqltext.Fill(`
		CREATE FUNCTION {function} RETURNS trigger LANGUAGE plpgsql SET search_path = {path} AS $$
		BEGIN
		  IF current_setting('{writing}', true) IS DISTINCT FROM 'yes' THEN
		    RAISE wrong_object_type USING MESSAGE = 'cannot change a materialized query table', HINT = 'Change the tables that its query reads.';
		  ELSIF pg_trigger_depth() = 1 THEN
		    PERFORM {schema}.check_not_splitting(TG_RELID);
		  END IF;
		  RETURN NULL;
		END $$`, sqltext.Holes{"function": function, "schema": m.ID.ShardSchema(), "path": catalog.SafePath, "writing": writingSetting(m)})},
		staging.Trigger{
			Name: catalog.GuardTrigger, Events: "BEFORE INSERT OR UPDATE OR DELETE", Table: m.Stored, Level: staging.EachStatement, Call: function, Firing: staging.Always,
		}.Create(),
		staging.Trigger{
			Name: catalog.ReplicaGuardTrigger, Events: "AFTER INSERT", Table: m.Stored, Level: staging.EachStatement, Call: function, Firing: staging.InReplica,
		}.Create())
}

// splitCheck creates the function that a refresh calls before it writes a shard. An online split cannot replay
// changes to a table without a key, and would wait for ever. One that starts later waits for the transaction's id.
func splitCheck(m *catalog.MQT) string {
	return sqltext.Fill(`
		CREATE FUNCTION {schema}.check_not_splitting(part oid) RETURNS void LANGUAGE plpgsql AS $$
		BEGIN
		  PERFORM pg_current_xact_id();
		  -- This is quicker to plan.
		  IF NOT EXISTS (SELECT FROM pg_publication_rel WHERE prrelid = part) THEN
		    RETURN;
		  ELSIF EXISTS (SELECT FROM pg_publication_rel JOIN pg_publication ON pg_publication.oid = prpubid WHERE prrelid = part AND starts_with(pubname, 'citus_shard_split_')) THEN
		    RAISE object_in_use USING MESSAGE = 'one of its shards is being split', HINT = 'Refresh it when that is done. No change is lost.';
		  END IF;
		END $$`, sqltext.Holes{"schema": m.ID.ShardSchema()})
}

// writingSetting is 'yes' on a worker while mqtd writes the MQT. routines.sql has the same name.
func writingSetting(m *catalog.MQT) string { return "mqtd.writing_" + m.ID.String() }
