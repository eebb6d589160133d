package catalog

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner"
	"github.com/mqtd/mqtd/planner/schema"
)

// Reader answers the planner's questions within one transaction.
type Reader struct {
	tx        pgx.Tx
	relations map[pg.Name]*schema.Relation
	functions map[string]schema.FunctionKind
	described map[string][]schema.Column
	types     map[typeKey]schema.Type
	settings  Settings
	// inlined holds the bodies that take the place of calls, by quoted name.
	inlined     map[string]*schema.Inlined
	timeParsers map[pg.Name]bool
	// called holds the functions of the query that was last requested.
	called []uint32
	// scratch names the view through which queries are described. No two transactions share one.
	scratch string
}

// NewReader returns a reader for the planning of one MQT.
func NewReader(tx pgx.Tx, id ID) *Reader {
	return &Reader{
		tx: tx, scratch: id.object("described"), relations: map[pg.Name]*schema.Relation{}, functions: map[string]schema.FunctionKind{},
		described: map[string][]schema.Column{}, types: map[typeKey]schema.Type{},
	}
}

// Under gives the settings under which the query runs, by which the names in its functions' bodies are resolved.
func (r *Reader) Under(settings Settings) *Reader {
	r.settings = settings
	return r
}

// Request reads a view as a query to plan.
func (r *Reader) Request(ctx context.Context, view string) (request planner.Request, err error) {
	request.View = view
	if err := r.tx.QueryRow(ctx, "SELECT mqtd_internal.query_text($1::regclass)", view).Scan(&request.Query); err != nil {
		return request, err
	}
	if request.Columns, err = r.columns(ctx, view); err != nil {
		return request, err
	}
	trees, err := ReadTrees(ctx, r.tx, view)
	if err != nil {
		return request, err
	}
	found, err := trees.survey(ctx, r.settings, false)
	r.called, r.functions = slices.Collect(maps.Keys(trees.procedures)), map[string]schema.FunctionKind{}
	request.Functions, request.Types = found.functions, trees.typeNames()
	r.inlined, r.timeParsers = map[string]*schema.Inlined{}, map[pg.Name]bool{{}: slices.ContainsFunc(found.functions, planner.Function.ParsesTime)}
	for _, oid := range slices.Sorted(maps.Keys(found.findings)) {
		if p := trees.procedures[oid]; found.findings[oid].parsesTime {
			r.timeParsers[pg.Name{Schema: p.Schema, Relation: p.Name}] = true
		}
		if p, body := trees.procedures[oid], found.findings[oid]; body.inlined != nil {
			r.inlined[sqltext.Ident(p.Schema, p.Name)] = body.inlined
			if trees.hasNamesake(p) {
				request.Functions = append(request.Functions, planner.Function{
					Schema: p.Schema, Name: p.Name, Doubt: "whose body cannot take its place, as it calls another overload of that name too",
				})
			}
		}
	}
	return request, err
}

// Inlined implements schema.Catalog.
func (r *Reader) Inlined(schemaName, name string) *schema.Inlined {
	return r.inlined[sqltext.Ident(schemaName, name)]
}

// ParsesTime implements schema.Catalog.
func (r *Reader) ParsesTime(schemaName, name string) bool {
	return r.timeParsers[pg.Name{Schema: schemaName, Relation: name}]
}

// Relation implements schema.Catalog.
func (r *Reader) Relation(ctx context.Context, schemaName, name string) (*schema.Relation, error) {
	key := pg.Name{Schema: orCatalog(schemaName), Relation: name}
	if known := r.relations[key]; known != nil {
		return known, nil
	}
	relation := &schema.Relation{Schema: key.Schema, Name: name}
	err := r.tx.QueryRow(ctx, `
		SELECT c.oid, greatest(c.reltuples, (SELECT sum(reltuples) FROM pg_inherits JOIN pg_class ON oid = inhrelid WHERE inhparent = c.oid AND mqtd_internal.is_hypertable(c.oid)), 0),
		       (mqts.relation <> stored) IS TRUE, mqtd_internal.is_hypertable(c.oid),
		       CASE WHEN relkind = 'v' AND mqts.id IS NULL THEN pg_get_viewdef(c.oid) ELSE '' END,
		       CASE WHEN relkind = 'v' THEN ''
		            WHEN relkind = 'm' THEN 'a native materialized view, which takes no trigger; mqtd adopt turns it into a table that does'
		            WHEN relkind = 'f' THEN 'a foreign table, whose changes no trigger sees'
		            WHEN relkind = 'S' THEN 'a sequence, which takes no trigger'
		            WHEN relnamespace::regnamespace::text IN ('pg_catalog', 'information_schema', 'mqtd_internal') THEN 'a catalog, which takes no trigger'
		            WHEN mqtd_internal.holds_continuous_aggregate(c.oid) THEN 'the table of a continuous aggregate, which refuses the triggers that mqtd needs; read its hypertable instead'
		            WHEN mqtd_internal.is_chunk(c.oid) THEN 'a chunk, whose changes can be followed only through its hypertable'
		            WHEN EXISTS (SELECT FROM pg_partition_tree(c.oid) JOIN pg_foreign_table ON ftrelid = relid)
		              THEN 'partitioned into a foreign table, whose changes no trigger sees'
		            ELSE '' END,
		       ARRAY(SELECT attname::text FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY (indkey)
		             WHERE indrelid = c.oid AND indisprimary),
		       ARRAY(SELECT attname::text FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[0]
		             WHERE indrelid = c.oid AND indisvalid AND indpred IS NULL),
		       (SELECT coalesce(jsonb_agg(jsonb_build_object(
		                 'Key', pg_get_indexdef(indexrelid, 1, false), 'Predicate', coalesce(pg_get_expr(indpred, indrelid), 'true'))), '[]')
		        FROM pg_index WHERE indrelid = c.oid AND indisvalid),
		       (SELECT coalesce(jsonb_object_agg(attname, pg_get_expr(adbin, adrelid)), '{}')
		        FROM pg_attribute JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum) WHERE attrelid = c.oid AND attgenerated = 'v'),
		       coalesce(CASE WHEN relkind IN ('r', 'p') THEN mqtd_internal.shape(c.oid) END, '')
		FROM pg_class AS c
		LEFT JOIN mqtd_internal.mqts ON mqts.relation = c.oid
		WHERE c.oid = $1::regclass`, key.String()).Scan(&relation.OID, &relation.Rows, &relation.IsRealtime, &relation.IsHypertable, &relation.Definition,
		&relation.Uncapturable, &relation.Key, &relation.Indexed, &relation.Indexes, &relation.Virtual, &relation.Shape)
	if err != nil {
		return nil, err
	}
	if err := r.tx.QueryRow(ctx, `
		SELECT coalesce(min(attname::text), mqtd_internal.chunk_key($1), '') FROM pg_partitioned_table JOIN pg_attribute ON (attrelid, attnum) = (partrelid, partattrs[0])
		JOIN pg_opclass ON pg_opclass.oid = partclass[0]
		WHERE partrelid = $1 AND partstrat = 'r' AND partnatts = 1 AND opcdefault`, relation.OID).Scan(&relation.RangeKey); err != nil {
		return nil, err
	}
	if relation.Spreads, err = r.spreads(ctx, relation); err != nil {
		return nil, err
	}
	relation.Columns, err = r.columns(ctx, key.String())
	r.relations[key] = relation
	return relation, err
}

// spreads reads the statistics of a table's columns, which include its partitions' if it has any.
// ANALYZE samples 30,000 rows, in which chance alone makes some rare value turn up about ten times.
func (r *Reader) spreads(ctx context.Context, of *schema.Relation) (spreads map[string]schema.Spread, err error) {
	err = r.tx.QueryRow(ctx, `
		SELECT coalesce(jsonb_object_agg(attname, jsonb_build_object(
		         'values', distinct_values, 'commonest', greatest(commonest - by_chance, $3 / distinct_values)) ORDER BY inherited), '{}')
		FROM pg_stats, LATERAL (
		  SELECT greatest(n_distinct, -n_distinct * $3::float8, 1), most_common_freqs[1] * $3::float8, 10 * greatest($3::float8 / 30000 - 1, 0)
		) AS estimate (distinct_values, commonest, by_chance)
		WHERE schemaname = $1 AND tablename = $2`, of.Schema, of.Name, of.Rows).Scan(&spreads)
	return spreads, err
}

func orCatalog(schemaName string) string {
	if schemaName == "" {
		return "pg_catalog"
	}
	return schemaName
}

// Function implements schema.Catalog. Of the overloads of a name, only those that the query calls
// count. If even they are of different kinds, they are refused.
func (r *Reader) Function(ctx context.Context, schemaName, name string, arguments int) (schema.FunctionKind, error) {
	key := sqltext.Ident(orCatalog(schemaName), name) + strconv.Itoa(arguments)
	if kind, known := r.functions[key]; known {
		return kind, nil
	}
	kinds, err := pg.Column[schema.FunctionKind](ctx, r.tx, `
		SELECT DISTINCT CASE WHEN prokind = 'a' THEN $4::int WHEN proretset THEN $5::int
		  WHEN proname = 'time_bucket' AND probin ~ '^[$]libdir/timescaledb' THEN $8::int ELSE $6::int END
		FROM pg_proc JOIN pg_namespace ON pg_namespace.oid = pronamespace
		WHERE nspname = $1 AND proname = $2 AND prokind IN ('f', 'a')
		  AND $3::int >= pronargs - pronargdefaults AND ($3::int <= pronargs OR provariadic <> 0)
		  AND (pg_proc.oid = ANY ($7::oid[]) OR $7 IS NULL)`,
		orCatalog(schemaName), name, arguments, int(schema.Aggregate), int(schema.SetReturning), int(schema.Scalar), r.called, int(schema.TimeBucket))
	switch {
	case err != nil:
		return 0, err
	case len(kinds) == 2 && slices.Contains(kinds, schema.Scalar) && slices.Contains(kinds, schema.TimeBucket):
		r.functions[key] = schema.Scalar
	case len(kinds) > 1:
		return 0, &schema.Refusal{Reason: name + "() has overloads of different kinds"}
	case len(kinds) == 1:
		r.functions[key] = kinds[0]
	}
	return r.functions[key], nil
}

// Describe implements schema.Catalog.
func (r *Reader) Describe(ctx context.Context, query string) (columns []schema.Column, err error) {
	if known, done := r.described[query]; done {
		return known, nil
	}
	if columns, err = r.throughView(ctx, query); pg.Code(err) == pgerrcode.IndeterminateCollation {
		columns, err = r.columnByColumn(ctx, query)
	}
	if reason := refusal(err); reason != "" {
		return nil, &schema.Refusal{Reason: reason}
	} else if err == nil {
		r.described[query] = columns
	}
	return columns, err
}

// CanIndex implements schema.Catalog. It tries the index on an empty copy of the table.
func (r *Reader) CanIndex(ctx context.Context, table *schema.Relation, key string) (bool, error) {
	err := undone(ctx, r.tx, func() error {
		return pg.Run(ctx, r.tx,
			"CREATE TABLE "+r.scratch+" (LIKE "+sqltext.Ident(table.Schema, table.Name)+")", "CREATE INDEX ON "+r.scratch+" ("+key+")")
	})
	if refusal(err) != "" {
		return false, nil
	}
	return err == nil, err
}

// refusal returns the message of an error that finds fault with a statement itself, or nothing.
func refusal(err error) string {
	if refused := (*pgconn.PgError)(nil); errors.As(err, &refused) && slices.Contains([]string{"42", "22", "0A", "54", "2B", "3F", "25"}, refused.Code[:2]) {
		return refused.Message
	}
	return ""
}

// undone runs work, and takes back what it did, even if it failed.
func undone(ctx context.Context, tx pgx.Tx, work func() error) error {
	if _, err := tx.Exec(ctx, "SAVEPOINT describing"); err != nil {
		return err
	}
	failure := work()
	if _, err := tx.Exec(ctx, "ROLLBACK TO describing; RELEASE describing"); err != nil {
		return err
	}
	return failure
}

// throughView describes a query by a view, which shows the collations and domains that a prepared statement hides.
func (r *Reader) throughView(ctx context.Context, query string) (columns []schema.Column, err error) {
	err = undone(ctx, r.tx, func() error {
		if _, err := r.tx.Exec(ctx, "CREATE VIEW "+r.scratch+" AS "+query); err != nil {
			return err
		}
		columns, err = r.columns(ctx, r.scratch)
		return err
	})
	return columns, err
}

// columnByColumn describes a query that no view can hold, because some of its columns have no collation.
func (r *Reader) columnByColumn(ctx context.Context, query string) (columns []schema.Column, err error) {
	var statement *pgconn.StatementDescription
	if err := undone(ctx, r.tx, func() (err error) {
		statement, err = r.tx.Conn().PgConn().Prepare(ctx, "", query, nil)
		return err
	}); err != nil {
		return nil, err
	}
	for _, field := range statement.Fields {
		name := sqltext.Ident(field.Name)
		from := " AS " + name + " FROM (" + query + ") AS described"
		column, err := r.throughView(ctx, "SELECT "+name+from)
		if pg.Code(err) == pgerrcode.IndeterminateCollation {
			if column, err = r.throughView(ctx, "SELECT "+name+" COLLATE "+schema.NoCollation+from); err == nil {
				column[0].Type.Collation = schema.NoCollation
			}
		}
		if err != nil {
			return nil, err
		}
		columns = append(columns, column...)
	}
	return columns, nil
}
