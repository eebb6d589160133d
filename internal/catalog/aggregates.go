package catalog

import (
	"context"

	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/planner/schema"
)

// Aggregates implements schema.Catalog.
//
// A state can be stored if it has a type of its own, or is the result. The aggregates of the extension hll keep theirs
// in memory, but their result holds all of it. Mqtd can create an aggregate only from functions that it may execute.
func (r *Reader) Aggregates(ctx context.Context, schemaName, name string, arguments int) ([]schema.AggregateDefinition, error) {
	return pg.Rows[schema.AggregateDefinition](ctx, r.tx, `
		WITH functions AS NOT MATERIALIZED (
		  SELECT oid, format('%s.%I', pronamespace::regnamespace, proname) AS name, provolatile = 'i' AND has_function_privilege(oid, 'EXECUTE') AS is_usable FROM pg_proc
		)
		SELECT ARRAY(
		         SELECT CASE WHEN typnamespace = 'pg_catalog'::regnamespace THEN typname::text ELSE format_type(oid, NULL) END
		         FROM unnest(proargtypes) WITH ORDINALITY AS _ (type, place) JOIN pg_type ON oid = type ORDER BY place),
		       oidvectortypes(proargtypes), format_type(aggtranstype, NULL), agginitval, step.name, coalesce(final.name, ''),
		       coalesce(CASE
		         WHEN aggkind <> 'n' OR provariadic <> 0 OR aggtranstype = 'internal'::regtype OR NOT combine.is_usable THEN NULL
		         WHEN EXISTS (SELECT FROM pg_type WHERE oid = ANY (proargtypes::oid[] || aggtranstype) AND typtype = 'd') THEN NULL
		         WHEN final.oid IS NULL THEN
		           CASE WHEN aggtranstype::regtype::text = ANY ('{anyelement, anyarray, anyrange, anymultirange, anycompatible, anycompatiblearray}') OR state.typtype <> 'p' THEN combine.name END
		         WHEN state.typtype <> 'p' AND NOT aggfinalextra AND step.is_usable AND final.is_usable THEN combine.name
		       END, ''),
		       coalesce((
		         SELECT format('%s.hll_union', extnamespace::regnamespace) FROM pg_depend JOIN pg_extension ON pg_extension.oid = refobjid AND extname = 'hll'
		         WHERE classid = 'pg_proc'::regclass AND objid = pg_proc.oid AND deptype = 'e' AND proname IN ('hll_add_agg', 'hll_union_agg')), '')
		FROM pg_proc
		JOIN pg_namespace ON pg_namespace.oid = pronamespace
		JOIN pg_aggregate ON aggfnoid = pg_proc.oid
		JOIN pg_type AS state ON state.oid = aggtranstype
		JOIN functions AS step ON step.oid = aggtransfn
		LEFT JOIN functions AS combine ON combine.oid = aggcombinefn
		LEFT JOIN functions AS final ON final.oid = aggfinalfn
		WHERE nspname = $1 AND proname = $2 AND (pronargs = $3::int OR provariadic <> 0) AND (pg_proc.oid = ANY ($4::oid[]) OR $4 IS NULL)
		ORDER BY pg_proc.oid`, orCatalog(schemaName), name, arguments, r.called)
}
