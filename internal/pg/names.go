package pg

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgerrcode"

	"github.com/mqtd/mqtd/internal/sqltext"
)

// Name is the name of a relation, unquoted.
type Name struct{ Schema, Relation string }

func (n Name) String() string { return sqltext.Ident(n.Schema, n.Relation) }

// ParseName reads a name as SQL spells it. Without a schema it goes where CREATE TABLE would put it.
func (db *DB) ParseName(ctx context.Context, name string) (Name, error) {
	var parts []string
	var current *string
	err := db.QueryRow(ctx, "SELECT pg_catalog.parse_ident($1), pg_catalog.current_schema()", name).Scan(&parts, &current)
	switch {
	case Code(err) == pgerrcode.InvalidParameterValue || len(parts) > 2:
		return Name{}, fmt.Errorf(`%q is not a table's name; write it as in SQL: sales, report.sales or '"Sales-Dept"."Totals"'`, name)
	case err != nil:
		return Name{}, err
	case len(parts) == 1 && current == nil:
		return Name{}, errors.New("the search_path has no schema to create in; name one, as in public." + name)
	case len(parts) == 1:
		parts = []string{*current, parts[0]}
	}
	if len(parts[1]) > sqltext.MaxName {
		return Name{}, fmt.Errorf("the name %s is longer than the %d bytes that PostgreSQL allows", name, sqltext.MaxName)
	}
	if parts[0] == "mqtd" || parts[0] == "mqtd_internal" || strings.HasPrefix(parts[0], "pg_") {
		return Name{}, fmt.Errorf("the schema %s is reserved; choose another", parts[0])
	}
	return Name{parts[0], parts[1]}, nil
}

// Resolve returns the quoted, qualified name of the relation that a name stands for under the
// user's search_path, or "" if there is none.
func (db *DB) Resolve(ctx context.Context, name string) (relation string, err error) {
	err = db.QueryRow(ctx, `
		SELECT coalesce((pg_catalog.pg_identify_object('pg_catalog.pg_class'::regclass, pg_catalog.to_regclass($1), 0)).identity, '')`,
		name).Scan(&relation)
	if code := Code(err); code == pgerrcode.InvalidName || code == pgerrcode.SyntaxError {
		return "", nil
	}
	return relation, err
}

// Spell quotes a name only where it needs that, as the server does.
func Spell(ctx context.Context, q Querier, name Name) (spelled string, err error) {
	err = q.QueryRow(ctx, "SELECT pg_catalog.format('%I.%I', $1::text, $2::text)", name.Schema, name.Relation).Scan(&spelled)
	return spelled, err
}
