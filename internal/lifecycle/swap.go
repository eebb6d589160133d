package lifecycle

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner"
)

// swap puts one relation in the place of another, with all that users have hung on it.
type swap struct {
	old  catalog.Place
	name pg.Name
	// table holds the new rows. If isView is set it stays behind a view, and otherwise it takes the name.
	table  string
	isView bool
	// aside is the name that the old relation is left under, in the same schema.
	aside string
}

// move carries one thing over. Off runs while the old relation has the name, and On once the new one has.
type move struct{ What, Off, On string }

// stored is the name of the new table after the swap.
func (s swap) stored() string {
	if s.isView {
		return s.table
	}
	return s.name.String()
}

func (s swap) setAside() string { return sqltext.Ident(s.name.Schema, s.aside) }

// run swaps. It calls enter when the name is free, to give it to the new relation.
func (s swap) run(ctx context.Context, tx pgx.Tx, enter func() error) error {
	if err := s.lock(ctx, tx); err != nil {
		return err
	}
	moves, err := s.moves(ctx, tx)
	if err != nil {
		return err
	}
	for _, m := range moves {
		if err := carry(ctx, tx, m.What, m.Off); err != nil {
			return err
		}
	}
	if err := pg.Propagate(ctx, tx, "ALTER TABLE "+s.old.Relation+" RENAME TO "+sqltext.Ident(s.aside)); err != nil {
		return err
	}
	if err := enter(); err != nil {
		return err
	}
	if err := revokeAll(ctx, tx, s.name.String()); err != nil {
		return err
	}
	for _, m := range moves {
		if err := carry(ctx, tx, m.What, m.On); err != nil {
			return err
		}
	}
	return nil
}

// lock takes its locks in the order in which readers take theirs: views before what they read.
func (s swap) lock(ctx context.Context, tx pgx.Tx) error {
	above, err := catalog.Dependants(ctx, tx, s.old)
	if err != nil {
		return err
	}
	for _, d := range slices.Backward(above) {
		if d.View != "" {
			if err := lockAlone(ctx, tx, d.View); err != nil {
				return fmt.Errorf("cannot keep %s: %w", d.What, err)
			}
		}
	}
	return lockAlone(ctx, tx, s.old.Relation, s.old.Stored, s.table)
}

// lockAlone locks relations exclusively, by giving each the owner that it has. LOCK refuses a
// materialized view, and on a view it would lock every table beneath.
func lockAlone(ctx context.Context, tx pgx.Tx, relations ...string) error {
	statements, err := pg.Column[string](ctx, tx, `
		SELECT format('ALTER TABLE %s OWNER TO %s', oid::regclass, relowner::regrole)
		FROM unnest($1::regclass[]) WITH ORDINALITY AS _ (relation, position) JOIN pg_class ON oid = relation
		ORDER BY position`, relations)
	if err != nil {
		return err
	}
	return pg.Run(ctx, tx, statements...)
}

// moves lists all that there is to carry over, or refuses.
func (s swap) moves(ctx context.Context, tx pgx.Tx) ([]move, error) {
	if _, err := tx.Exec(ctx, catalog.PortableConstants); err != nil {
		return nil, err
	}
	rebindings, err := s.rebindings(ctx, tx)
	if err != nil {
		return nil, err
	}
	indexes, err := s.indexMoves(ctx, tx)
	if err != nil {
		return nil, err
	}
	traits, err := s.traits(ctx, tx)
	return slices.Concat(indexes, traits, rebindings), err
}

func carry(ctx context.Context, tx pgx.Tx, what, statements string) error {
	if statements == "" {
		return nil
	}
	// Citus passes on one statement at a time.
	if err := pg.Propagate(ctx, tx, planner.Statements(statements)...); err != nil {
		return fmt.Errorf("cannot keep %s; change or drop it first: %w", what, err)
	}
	return nil
}

// revokeAll takes away what default privileges have granted on a new relation.
func revokeAll(ctx context.Context, tx pgx.Tx, relation string) error {
	statements, err := pg.Column[string](ctx, tx, `
		SELECT DISTINCT format('REVOKE ALL ON %s FROM %s CASCADE', oid::regclass, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
		FROM pg_class, aclexplode(relacl)
		WHERE oid = $1::regclass AND grantee <> relowner`, relation)
	if err != nil {
		return err
	}
	return pg.Propagate(ctx, tx, statements...)
}
