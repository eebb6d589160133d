// Package citus maintains an MQT whose sources are on a Citus cluster. All else in mqtd knows only the coordinator.
//
//	write ─ trigger on a shard ─ its staging shard ─ that shard's merge ─┬─ the result's shard
//	                                                                     └─ partial result ─ its changes ─ the coordinator's merge
//
// The planner cuts the query in two. What the workers need for one MQT is in a schema of its own, which Citus copies
// to each of them: tables that are colocated with the sources, their triggers, and the text of the shards' code.
// A shard gets that code, with the names of its own tables filled in, when it is first refreshed on a worker.
//
// A refresh is one distributed write, which fires a trigger on every shard. So Citus runs the shards side by side, keeps
// them from moving meanwhile, and commits on all workers or none.
//
// Each shard has a ticket: a row that says what its last refresh saw and did. A shard whose ticket does
// not fit, as after a move, a split or a TRUNCATE, is recomputed on its own. The ticket also has a version, which
// is new whenever the shard's result changes. The coordinator keeps their sum, and so notices when a node has lost commits.
package citus

import (
	"cmp"
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner"
	"github.com/mqtd/mqtd/planner/schema"
)

// Plan is how an MQT is maintained on the shards.
type Plan struct {
	*planner.Split
	m *catalog.MQT
	// sources match those of the shards' plan. The first that is distributed is the model with which all tables are colocated.
	sources []source
	model   source
	// partialTypes are those of the ShardColumns, without their modifiers.
	partialTypes []string
}

// source is a table whose changes the shards take.
type source struct {
	planner.Source
	table
}

// table is what Citus says of one.
type table struct {
	// Quoted is its name, and Obstacle says why it cannot be followed, if it cannot.
	Quoted, Obstacle string
	IsCitus          bool
	// Key is the distribution column, which a reference table lacks. KeyType has no modifier, as colocated tables may differ in that.
	Key, KeyType string
	Colocation   int
	// Layout is as mqtd_internal.citus_layout gives it, and Types are those of the columns in use, without their modifiers.
	Layout string
	Types  []string
}

func (t table) isReference() bool { return t.Key == "" }

func describe(ctx context.Context, tx pgx.Tx, s planner.Source) (table, error) {
	columns := make([]schema.Column, len(s.Columns))
	for i, column := range s.Columns {
		columns[i] = schema.Column{Name: column.Name, Type: column.Type}
	}
	names, types := namesAndTypes(columns)
	tables, err := pg.Rows[table](ctx, tx, `
		SELECT $1::oid::regclass::text, coalesce(mqtd_internal.citus_obstacle($1::oid), ''), logicalrelid IS NOT NULL,
		       coalesce(attname::text, ''), concat(format_type(atttypid, -1), ' COLLATE ' || nullif(nullif(attcollation, 0), 100)::regcollation),
		       coalesce(colocationid, 0), mqtd_internal.citus_layout($1::oid, $2), `+withoutModifiers("$3")+`
		FROM (SELECT) AS one
		LEFT JOIN pg_dist_partition ON logicalrelid = $1::oid
		LEFT JOIN pg_attribute ON attrelid = logicalrelid AND attname = mqtd_internal.distribution_column(logicalrelid)`, s.Relation.OID, names, types)
	if err != nil {
		return table{}, err
	}
	return tables[0], nil
}

func namesAndTypes(columns []schema.Column) (names, types []string) {
	names, types = []string{}, []string{}
	for _, column := range columns {
		names, types = append(names, column.Name), append(types, column.Type.Name)
	}
	return names, types
}

// withoutModifiers gives a staging table types that hold every value, even after a column was widened.
func withoutModifiers(types string) string {
	return "ARRAY(SELECT format_type(name::regtype, -1) FROM unnest(" + types + "::text[]) WITH ORDINALITY AS _ (name, place) ORDER BY place)"
}

// Concerns tells whether a plan that was made for one server reads or writes a Citus table.
func Concerns(ctx context.Context, tx pgx.Tx, m *catalog.MQT, plan *planner.Plan) (concerns bool, err error) {
	var oids []uint32
	for _, s := range plan.Sources {
		oids = append(oids, s.Relation.OID)
	}
	err = tx.QueryRow(ctx, `
		SELECT EXISTS (
		  SELECT FROM unnest($1::oid[]) AS source, unnest(source || ARRAY(SELECT relid::oid FROM pg_partition_tree(source))) AS member
		  WHERE mqtd_internal.is_distributed(member))`, oids).Scan(&concerns)
	return concerns || m.IsDistributed, err
}

// Build plans a query for the shards, given its plan for one server. If they cannot maintain it, the error is a *planner.Unsupported.
func Build(ctx context.Context, tx pgx.Tx, reader schema.Catalog, m *catalog.MQT, request planner.Request, plain *planner.Plan) (*Plan, error) {
	p := &Plan{m: m}
	split := planner.SplitRequest{
		Request: request, Keys: planner.DistributionKeys{}, ShardPrefix: p.shardPrefix(), ShardTable: p.token(resultName),
		Partials: "SELECT * FROM " + p.local("partial_rows") + "()",
	}
	reason := optionObstacle(m)
	for _, s := range plain.Sources {
		t, err := describe(ctx, tx, s)
		if err != nil {
			return nil, err
		}
		if !t.isReference() {
			split.Keys[s.Relation.OID] = t.Key
			if p.model.Key == "" {
				p.model = source{s, t}
			}
		}
		if reason == "" {
			reason = p.obstacle(t)
		}
	}
	if reason == "" && p.model.Key == "" {
		reason = "it reads no distributed table, and only the shards of one can follow the changes to Citus tables"
	}
	if reason != "" {
		return nil, &planner.Unsupported{Reason: reason}
	}
	var err error
	if split.ResultKeys, err = p.resultKeys(ctx, tx, request.Columns); err != nil {
		return nil, err
	}
	if p.Split, err = planner.BuildSplit(ctx, reader, split); err != nil {
		return nil, err
	} else if m.IsDistributed && !p.DistributesResult() {
		return nil, &planner.Unsupported{Reason: "it is no longer distributed as its sources are; drop it and create it again"}
	}
	for _, s := range p.Shard.Sources {
		t, err := describe(ctx, tx, s)
		if err != nil {
			return nil, err
		}
		p.sources = append(p.sources, source{s, t})
	}
	_, types := namesAndTypes(p.ShardColumns)
	p.Whole.Indexes = append(p.Whole.Indexes, p.indexes()...)
	return p, tx.QueryRow(ctx, "SELECT "+withoutModifiers("$1"), types).Scan(&p.partialTypes)
}

func optionObstacle(m *catalog.MQT) string {
	const reads = "it reads a Citus table, "
	switch {
	case m.Inline() || m.Realtime || m.InsertsOnly:
		return reads + "whose changes stay on its shards until a plain deferred refresh takes them"
	case m.Capture == config.CaptureLogical:
		return reads + "whose writes are not in the coordinator's WAL"
	case len(m.Horizons) > 0:
		return reads + "and its shards cannot follow --freeze or --expire"
	}
	return ""
}

func (p *Plan) obstacle(t table) string {
	switch {
	case !t.IsCitus:
		return "it joins Citus tables with " + t.Quoted + ", which only the coordinator has; make that a reference table"
	case t.Obstacle != "":
		return t.Quoted + " is a Citus table, and " + t.Obstacle
	case !t.isReference() && t.Colocation != p.model.Colocation:
		return "the Citus tables " + p.model.Quoted + " and " + t.Quoted + " are not colocated"
	}
	return ""
}

// resultKeys returns the positions of the columns by which the MQT's table is distributed, or may yet be.
//
// Only a new one may. If it is to succeed a table that has triggers or unique indexes, it must be able to take those over.
func (p *Plan) resultKeys(ctx context.Context, tx pgx.Tx, columns []schema.Column) ([]int, error) {
	// A shard move finds each row by all its values.
	if p.m.Published && !p.m.IsDistributed || !canMatchRows(columns) {
		return nil, nil
	}
	return pg.Column[int](ctx, tx, `
		SELECT own.attnum - 1
		FROM pg_attribute AS own
		JOIN pg_attribute AS key ON (key.attrelid, key.attname) = ($2::regclass, $3) AND (key.atttypid, key.attcollation) = (own.atttypid, own.attcollation)
		LEFT JOIN pg_dist_partition ON logicalrelid = own.attrelid
		WHERE own.attrelid = to_regclass($1) AND own.attnum > 0 AND CASE
		  WHEN logicalrelid IS NOT NULL THEN colocationid = $4 AND own.attname = mqtd_internal.distribution_column(logicalrelid)
		  WHEN mqtd_internal.is_distributed(to_regclass($5)) THEN true
		  ELSE NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = to_regclass($5) AND tgname NOT IN ($6, $7))
		   AND NOT EXISTS (
		    SELECT FROM pg_index WHERE indrelid = to_regclass($5) AND (indisunique OR indisexclusion)
		      AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = indrelid AND attnum = ANY (indkey) AND attname = own.attname))
		END
		ORDER BY 1`,
		cmp.Or(p.m.Stored, p.m.ID.QueryView()), p.model.Quoted, p.model.Key, p.model.Colocation, cmp.Or(p.m.Relation, p.m.ID.Scratch()),
		catalog.GuardTrigger, catalog.ReplicaGuardTrigger)
}

func canMatchRows(columns []schema.Column) bool {
	return !slices.ContainsFunc(columns, func(c schema.Column) bool { return !c.Type.Sortable && !c.Type.Hashable })
}

// DistributesResult tells whether the MQT is itself a distributed table.
func (p *Plan) DistributesResult() bool { return p.ResultKey >= 0 }

// Objects creates all that the workers need. It comes before the Code of the plan.
func (p *Plan) Objects(settings catalog.Settings) []string {
	return slices.Concat([]string{pg.OneConnectionPerWorker, "CALL mqtd_internal.keep_ddl_local()"},
		onWorkers(p.m, p.tables(), p.routines(settings), p.triggers()), p.access())
}

// onWorkers creates an MQT's schema and runs some statements, all through Citus.
func onWorkers(m *catalog.MQT, statements ...[]string) []string {
	name := m.ID.ShardSchema()
	return pg.Propagated(slices.Concat(
		// An EXPLAIN turns local execution off, and the coordinator's own copy of a reference table needs it.
		[]string{"SET LOCAL citus.enable_local_execution = on", "SET LOCAL citus.enable_unsafe_triggers = on"},
		[]string{"CREATE SCHEMA " + name, "CALL mqtd_internal.close_schema(" + sqltext.Literal(name) + ")", splitCheck(m)},
		slices.Concat(statements...))...)
}
