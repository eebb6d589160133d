package catalog

import (
	"context"
	"slices"

	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/planner/schema"
)

// identicalWhenEqual are the built-in types whose equal values are identical, text under a deterministic collation.
var identicalWhenEqual = []string{
	"bool", "char", "int2", "int4", "int8", "oid", "money", "date", "time", "timestamp", "timestamptz",
	"uuid", "bytea", "text", "varchar", "name", "inet", "cidr", "macaddr", "macaddr8", "pg_lsn",
}

// shortCharacters is the longest declared length at which three strings still fit in a b-tree entry.
const shortCharacters = 200

type typeKey struct {
	OID       uint32
	Modifier  int32
	Collation uint32
}

type typeRow struct {
	Name, Base, Collation, Kind string
	Deterministic               bool
	Length                      int
	Equals                      string
	Sortable, Hashable          bool
	// Inner is what a domain, an array or a range is of.
	Inner         uint32
	InnerModifier int32
}

func (r *Reader) columns(ctx context.Context, relation string) ([]schema.Column, error) {
	type attribute struct {
		Name string
		typeKey
	}
	attributes, err := pg.Rows[attribute](ctx, r.tx, `
		SELECT attname, atttypid, atttypmod, attcollation FROM pg_attribute
		WHERE attrelid = $1::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum`, relation)
	columns := make([]schema.Column, len(attributes))
	for i := 0; i < len(attributes) && err == nil; i++ {
		columns[i].Name = attributes[i].Name
		columns[i].Type, err = r.typeOf(ctx, attributes[i].typeKey)
	}
	return columns, err
}

func (r *Reader) typeOf(ctx context.Context, key typeKey) (schema.Type, error) {
	if known, done := r.types[key]; done {
		return known, nil
	}
	rows, err := pg.Rows[typeRow](ctx, r.tx, `
		SELECT format_type(t.oid, $2::int), CASE WHEN typnamespace = 'pg_catalog'::regnamespace THEN typname::text ELSE '' END,
		       CASE WHEN $3::oid IN (0, 100) THEN '' ELSE $3::oid::regcollation::text END,
		       CASE WHEN typsubscript = 'array_subscript_handler'::regproc AND typtype <> 'd' THEN 'a' ELSE typtype::text END,
		       coalesce((SELECT collisdeterministic FROM pg_collation WHERE oid = $3::oid), true), typlen,
		       coalesce(classes.equals, ''), classes.sortable IS TRUE, classes.hashable IS TRUE,
		       coalesce(nullif(typbasetype, 0), (SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)), typelem), typtypmod
		FROM pg_type AS t, LATERAL (
		  SELECT (array_agg(CASE WHEN oprnamespace = 'pg_catalog'::regnamespace THEN oprname::text
		                         ELSE format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname) END
		                    ORDER BY opcintype = t.oid DESC, amname))[1] AS equals,
		         bool_or(amname = 'btree') AS sortable,
		         bool_and(EXISTS (SELECT FROM pg_amproc WHERE amprocfamily = opcfamily AND amproclefttype = opcintype AND amprocnum = 2))
		           FILTER (WHERE amname = 'hash') AS hashable
		  FROM pg_opclass
		  JOIN pg_am ON pg_am.oid = opcmethod AND amname IN ('btree', 'hash')
		  JOIN pg_amop ON (amopfamily, amoplefttype, amoprighttype) = (opcfamily, opcintype, opcintype)
		    AND amopstrategy = CASE amname WHEN 'btree' THEN 3 ELSE 1 END
		  JOIN pg_operator ON pg_operator.oid = amopopr
		  WHERE opcdefault AND (opcintype = t.oid
		    OR opcintype IN (SELECT casttarget FROM pg_cast WHERE castsource = t.oid AND castmethod = 'b' AND castcontext = 'i'))
		) AS classes
		WHERE t.oid = $1::oid`, key.OID, key.Modifier, key.Collation)
	if err != nil {
		return schema.Type{}, err
	}
	described, err := r.complete(ctx, key, rows[0])
	r.types[key] = described
	return described, err
}

// complete works out what a type takes from the types that it is made of.
func (r *Reader) complete(ctx context.Context, key typeKey, row typeRow) (schema.Type, error) {
	t := schema.Type{Name: row.Name, Base: row.Base, Collation: row.Collation, Equals: row.Equals, Sortable: row.Sortable, Hashable: row.Hashable}
	switch row.Kind {
	case "d":
		base, err := r.typeOf(ctx, typeKey{row.Inner, row.InnerModifier, key.Collation})
		base.Domain = row.Name
		return base, err
	case "e":
		t.Equals, t.Sortable, t.Hashable, t.EqualMeansIdentical, t.Short = "=", true, true, true, true
	case "a", "r", "m":
		inner, err := r.typeOf(ctx, typeKey{row.Inner, key.Modifier, key.Collation})
		t.Equals, t.Sortable, t.Hashable, t.EqualMeansIdentical = "=", inner.Sortable, inner.Hashable, inner.EqualMeansIdentical
		return t, err
	case "c":
		fields, err := r.columns(ctx, row.Name)
		t.Equals = "="
		t.Sortable = !slices.ContainsFunc(fields, func(f schema.Column) bool { return !f.Type.Sortable })
		t.Hashable = !slices.ContainsFunc(fields, func(f schema.Column) bool { return !f.Type.Hashable })
		return t, err
	default:
		sized := key.Modifier >= 0
		t.EqualMeansIdentical = row.Deterministic && (slices.Contains(identicalWhenEqual, t.Base) || sized && (t.Base == "numeric" || t.Base == "bpchar"))
		t.Short = row.Length > 0 || t.Base == "numeric" || sized && key.Modifier <= shortCharacters && (t.Base == "varchar" || t.Base == "bpchar")
	}
	return t, nil
}
