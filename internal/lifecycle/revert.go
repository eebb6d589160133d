package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/internal/sqltext"
)

// Revert puts native materialized views in the place of MQTs, and returns those that it has done, lowest first.
// A materialized view cannot be pointed at another relation, so MQTs that read each other share one transaction.
func Revert(ctx context.Context, db *pg.DB, all, named catalog.MQTs, force bool) (reverted catalog.MQTs, err error) {
	for _, m := range named {
		if err := checkRevert(ctx, db, all, named, m, force); err != nil {
			return nil, fmt.Errorf("cannot revert %s: %w", m.Name, err)
		}
	}
	defer releaseWAL(ctx, db)
	stacks := all.Sorted(named).Connected()
	// Rehearsals with no rows come first, so that a refusal changes nothing.
	for _, rehearsal := range []bool{true, false} {
		for _, stack := range stacks {
			if err := revertStack(ctx, db, stack, rehearsal); err != nil {
				return reverted, err
			} else if !rehearsal {
				reverted = append(reverted, stack...)
			}
		}
	}
	return reverted, nil
}

func checkRevert(ctx context.Context, db *pg.DB, all, named catalog.MQTs, m *catalog.MQT, force bool) error {
	staying := all.Readers(m.ID).Where(func(reader *catalog.MQT) bool { return !slices.Contains(named, reader) })
	switch {
	case m.Broken:
		return errors.New("it is broken: something that its query reads was dropped")
	case m.HoldsHistory() && !force:
		return errors.New("it holds history that a materialized view cannot; pass --force to lose it")
	case len(staying) > 0:
		return fmt.Errorf("%s reads it, and could not follow a materialized view; revert that too", strings.Join(staying.Names(), " and "))
	}
	publications, err := catalog.PublicationsOf(ctx, db, m.Stored)
	if err == nil && len(publications) > 0 && !force {
		err = fmt.Errorf("it is in the publication %s, which cannot send a materialized view; take it out, or pass --force", strings.Join(publications, " and "))
	}
	return err
}

// revertStack leaves the old MQTs set aside and unpublished, and drops them apart, since that waits for every reader of their sources.
func revertStack(ctx context.Context, db *pg.DB, stack catalog.MQTs, rehearsal bool) error {
	names := make([]pg.Name, len(stack))
	for i, m := range stack {
		var err error
		if names[i], err = db.ParseName(ctx, m.Relation); err != nil {
			return err
		}
	}
	err := db.Do(ctx, pg.Transaction{LockTimeout: pg.Patiently, Concerns: stack[0].ID, Rollback: rehearsal}, func(tx pgx.Tx) error {
		for i, m := range stack {
			db.Step("reverting " + m.Name)
			if err := revert(ctx, tx, m, names[i], m.Filled && !rehearsal); err != nil {
				return fmt.Errorf("revert %s: %w", m.Name, err)
			}
		}
		return nil
	})
	for i := len(stack) - 1; i >= 0 && err == nil && !rehearsal; i-- {
		err = discard(ctx, db, stack[i].ID)
	}
	return err
}

func revert(ctx context.Context, tx pgx.Tx, m *catalog.MQT, name pg.Name, withData bool) error {
	s := swap{old: m.Place(), name: name, table: sqltext.Ident(name.Schema, m.ID.UnfinishedName()), aside: m.ID.SetAsideName()}
	query, err := PresentQuery(ctx, tx, m)
	if err != nil {
		return err
	}
	data := "NO DATA"
	if withData {
		data = "DATA"
	}
	if err := pg.Run(ctx, tx, pg.OneConnectionPerWorker, m.Settings.Statements(),
		"CREATE MATERIALIZED VIEW "+s.table+" AS "+strings.TrimSuffix(query, ";")+" WITH "+data, "SET LOCAL search_path = "+catalog.SafePath, catalog.PortableConstants,
	); err != nil {
		return err
	}
	copies, err := s.indexCopies(ctx, tx)
	for i := 0; i < len(copies) && err == nil; i++ {
		err = carry(ctx, tx, copies[i].What, copies[i].Build)
	}
	if err != nil {
		return err
	}
	if err := catalog.LockStates(ctx, tx, m.ID); err != nil {
		return err
	}
	if _, err := catalog.LoadForRewiring(ctx, tx, m); err != nil {
		return err
	}
	if err := s.run(ctx, tx, func() error {
		return pg.Run(ctx, tx, "ALTER TABLE "+s.table+" RENAME TO "+sqltext.Ident(name.Relation))
	}); err != nil {
		return err
	}
	if err := catalog.SetDefaultComment(ctx, tx, name.String(), false); err != nil {
		return err
	}
	description, err := catalog.Describe(ctx, tx, m.ID)
	if err != nil {
		return err
	}
	// The fillfactor that mqtd gives a table leaves room for updates, which a materialized view has none of.
	given := []string{"fillfactor=90"}
	if description.Shifts {
		given = append(given, "fillfactor="+catalog.ShiftingFillFactor)
	}
	resets, err := pg.Column[string](ctx, tx, "SELECT format('ALTER TABLE %s RESET (fillfactor)', oid::regclass) FROM pg_class WHERE oid = $1::regclass AND reloptions && $2::text[]", name.String(), given)
	if err != nil {
		return err
	}
	if err := pg.Run(ctx, tx, resets...); err != nil {
		return err
	}
	return catalog.Unpublish(ctx, tx, m.ID)
}
