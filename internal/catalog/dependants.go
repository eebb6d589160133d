package catalog

import (
	"context"
	_ "embed"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/pg"
)

var (
	//go:embed dependants.sql
	dependantsSQL string
	//go:embed obstacles.sql
	obstaclesSQL string
	//go:embed outsiders.sql
	outsidersSQL string
)

// Place is a relation that users name and the table that holds its rows, both quoted and qualified.
// They differ for an MQT that is a view.
type Place struct{ Relation, Stored string }

// Place is where the MQT is.
func (m *MQT) Place() Place { return Place{m.Relation, m.Stored} }

// Dependant is an object of the user's that refers to a relation, or the query of an MQT that does.
type Dependant struct {
	What string
	// View, Matview or MQT is set if it is one of those.
	View, Matview string
	MQT           ID
	// Rebind makes it refer to whatever has the relation's name. It is empty if nothing can.
	Rebind string
}

// Dependants lists them oldest first.
func Dependants(ctx context.Context, tx pgx.Tx, p Place) ([]Dependant, error) {
	return pg.Rows[Dependant](ctx, tx, dependantsSQL, p.Relation, p.Stored)
}

// Obstacles describes the parts of a relation that a successor, which may be a view, could not take over.
func Obstacles(ctx context.Context, tx pgx.Tx, p Place, successorIsView bool) ([]string, error) {
	return pg.Column[string](ctx, tx, obstaclesSQL, p.Relation, p.Stored, successorIsView)
}

// Outsiders describes the objects of the user's that would go with mqtd's schemas.
func Outsiders(ctx context.Context, tx pgx.Tx) ([]string, error) {
	return pg.Column[string](ctx, tx, outsidersSQL)
}

// ReaderIDs finds the MQTs that read a relation, directly or through plain views.
func ReaderIDs(ctx context.Context, tx pgx.Tx, relation string) ([]ID, error) {
	return pg.Column[ID](ctx, tx, `
		WITH RECURSIVE above (relation) AS (
		  SELECT $1::regclass::oid
		  UNION
		  SELECT ev_class
		  FROM above
		  JOIN pg_depend ON refclassid = 'pg_class'::regclass AND refobjid = relation AND classid = 'pg_rewrite'::regclass
		  JOIN pg_rewrite ON pg_rewrite.oid = objid
		  JOIN pg_class ON pg_class.oid = ev_class AND relkind = 'v'
		  WHERE ev_class NOT IN (SELECT mqts.relation FROM mqtd_internal.mqts)
		)
		SELECT id FROM mqtd_internal.mqts WHERE to_regclass(mqtd_internal.hidden_name(id, 'query')) IN (TABLE above)
		ORDER BY id`, relation)
}

// RelationsOf returns the tables and MQTs that a view or a materialized view reads, through plain views too.
func RelationsOf(ctx context.Context, tx pgx.Tx, view string) ([]string, error) {
	return pg.Column[string](ctx, tx, "SELECT relation::regclass::text FROM mqtd_internal.relations_of($1) WHERE NOT inlined", view)
}

// ProtectedOrigins returns the tables with row-level security whose rows can end up in an MQT, through other MQTs too.
func ProtectedOrigins(ctx context.Context, tx pgx.Tx, id ID) ([]string, error) {
	return pg.Column[string](ctx, tx, "SELECT origin::regclass::text FROM mqtd_internal.protected_origins($1) AS origin ORDER BY 1", int(id))
}

// IsMQT tells whether a relation is an MQT, or holds the rows of one.
func IsMQT(ctx context.Context, tx pgx.Tx, relation string) (is bool, err error) {
	err = tx.QueryRow(ctx, "SELECT EXISTS (SELECT FROM mqtd_internal.mqts WHERE $1::regclass IN (relation, stored))", relation).Scan(&is)
	return is, err
}

// ChangeWithoutWrites tells whether the rows of one of some tables can change with no trigger firing: it has
// partitions or children, which can be attached and dropped, or it holds the rows of an MQT that is a view.
func ChangeWithoutWrites(ctx context.Context, tx pgx.Tx, tables []uint32) (can bool, err error) {
	err = tx.QueryRow(ctx, `
		SELECT EXISTS (
		  SELECT FROM pg_class WHERE oid = ANY ($1)
		    AND (relkind = 'p' OR relnamespace = 'mqtd_internal'::regnamespace OR EXISTS (SELECT FROM pg_inherits WHERE inhparent = oid)
		      OR mqtd_internal.is_hypertable(oid)))`, tables).Scan(&can)
	return can, err
}

// Grants describes who besides the owner may read a relation, or a view or an MQT above it.
func Grants(ctx context.Context, tx pgx.Tx, relation string) ([]string, error) {
	return pg.Column[string](ctx, tx, `
		WITH RECURSIVE above (relation) AS (
		  SELECT $1::regclass::oid
		  UNION
		  SELECT coalesce(mqts.relation, ev_class)
		  FROM above
		  JOIN pg_depend ON refclassid = 'pg_class'::regclass AND refobjid = above.relation AND classid = 'pg_rewrite'::regclass
		  JOIN pg_rewrite ON pg_rewrite.oid = objid
		  LEFT JOIN mqtd_internal.mqts ON ev_class = to_regclass(mqtd_internal.hidden_name(id, 'query'))
		)
		SELECT DISTINCT format('%s on %s', mqtd_internal.grantee_name(grantee), oid::regclass)
		FROM above JOIN pg_class ON oid = relation,
		LATERAL (SELECT relacl UNION ALL SELECT attacl FROM pg_attribute WHERE attrelid = oid) AS _ (acl), aclexplode(acl)
		WHERE grantee <> relowner AND privilege_type = 'SELECT' AND relnamespace <> 'mqtd'::regnamespace ORDER BY 1`, relation)
}

// StoredBehind finds the MQT that a view stands for, and the OID of its stored table.
func StoredBehind(ctx context.Context, tx pgx.Tx, view pg.Name) (id ID, stored uint32, err error) {
	err = tx.QueryRow(ctx, "SELECT id, stored::oid FROM mqtd_internal.mqts WHERE relation = $1::regclass", view.String()).Scan(&id, &stored)
	return id, stored, err
}
