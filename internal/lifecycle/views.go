package lifecycle

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/install"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner"
)

// putBehindView hides an MQT's table, and gives its name, its grants and its dependants to a view of it. It returns the MQTs that read it.
func putBehindView(ctx context.Context, tx pgx.Tx, m *catalog.MQT) ([]catalog.ID, error) {
	var name pg.Name
	if err := tx.QueryRow(ctx, "SELECT parts[1], parts[2] FROM parse_ident($1) AS parts", m.Relation).Scan(&name.Schema, &name.Relation); err != nil {
		return nil, err
	}
	s := swap{old: m.Place(), name: name, table: m.Stored, isView: true}
	// Every command tries an upgrade again, so a refusal must not cost the application a lock.
	if _, err := s.rebindings(ctx, tx); err != nil {
		return nil, err
	}
	if err := catalog.LockSources(ctx, tx, m.ID); err != nil {
		return nil, err
	}
	if err := s.lock(ctx, tx); err != nil {
		return nil, err
	}
	if err := pg.Run(ctx, tx, catalog.PortableConstants); err != nil {
		return nil, err
	}
	rebindings, err := s.rebindings(ctx, tx)
	if err != nil {
		return nil, err
	}
	// What belongs to the table stays on it, so no stored table is named.
	s.old.Stored = m.ID.QueryView()
	traits, err := s.traits(ctx, tx)
	if err != nil {
		return nil, err
	}
	m.Stored = m.ID.StoredTable()
	if err := pg.Run(ctx, tx,
		"ALTER TABLE "+m.Relation+" RENAME TO "+m.ID.StoredName(),
		"ALTER TABLE "+sqltext.Ident(name.Schema, m.ID.StoredName())+" SET SCHEMA "+planner.Schema,
		"CREATE VIEW "+m.Relation+" AS TABLE "+m.Stored,
	); err != nil {
		return nil, err
	}
	if err := revokeAll(ctx, tx, m.Relation); err != nil {
		return nil, err
	}
	for _, move := range slices.Concat(traits, rebindings) {
		if err := carry(ctx, tx, move.What, move.On); err != nil {
			return nil, err
		}
	}
	if err := catalog.SetRelation(ctx, tx, m); err != nil {
		return nil, err
	}
	return catalog.ReaderIDs(ctx, tx, m.Relation)
}

// replaceViewByTable puts an MQT's stored table in the place of its view.
func replaceViewByTable(ctx context.Context, tx pgx.Tx, m *catalog.MQT, name pg.Name) error {
	// Whatever refers to the stored table goes on doing so, and needs no move.
	s := swap{old: catalog.Place{Relation: m.Relation, Stored: m.Relation}, name: name, table: m.Stored, aside: m.ID.SetAsideName()}
	if err := s.lock(ctx, tx); err != nil {
		return err
	}
	if err := install.CopyColumnNames(ctx, tx, m.Relation, m.Stored); err != nil {
		return err
	}
	err := s.run(ctx, tx, func() error {
		return pg.Run(ctx, tx,
			"ALTER TABLE "+m.Stored+" SET SCHEMA "+sqltext.Ident(name.Schema),
			"ALTER TABLE "+sqltext.Ident(name.Schema, m.ID.StoredName())+" RENAME TO "+sqltext.Ident(name.Relation))
	})
	if err != nil {
		return err
	}
	// Only the hidden views of MQTs can still depend on it.
	return pg.Run(ctx, tx, "DROP VIEW "+s.setAside()+" CASCADE")
}
