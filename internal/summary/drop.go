package summary

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/pg"
)

// Drop removes an MQT and all that was installed for it, and returns what it dropped. With cascade,
// the MQTs and views that read it go too, those that hold history only by force.
func Drop(ctx context.Context, db *pg.DB, all catalog.MQTs, m *catalog.MQT, cascade, force bool) (catalog.MQTs, error) {
	if readers := all.Readers(m.ID); len(readers) > 0 && !cascade {
		return nil, fmt.Errorf("cannot drop %s: %s reads it; drop that first, or pass --cascade", m.Name, strings.Join(readers.Names(), " and "))
	}
	doomed := all.WithReaders(catalog.MQTs{m})
	doomed = slices.DeleteFunc(all.InOrder(doomed), func(other *catalog.MQT) bool { return !slices.Contains(doomed, other) })
	slices.Reverse(doomed)
	if i := slices.IndexFunc(doomed, func(other *catalog.MQT) bool { return other != m && keepsHistory(other) }); i >= 0 && !force {
		return nil, fmt.Errorf("cannot drop %s: %s would go too, and holds history that cannot be recomputed; pass --force to lose it", m.Name, doomed[i].Name)
	}
	defer releaseWAL(ctx, db)
	err := db.Do(ctx, pg.Transaction{Concerns: m.ID}, func(tx pgx.Tx) error {
		for _, m := range doomed {
			if err := remove(ctx, tx, m.ID, cascade); err != nil {
				return err
			}
		}
		return nil
	})
	if pg.Code(err) == pgerrcode.DependentObjectsStillExist {
		return nil, fmt.Errorf("%w (pass --cascade for that)", err)
	}
	return doomed, err
}

// remove drops an MQT within a transaction.
func remove(ctx context.Context, tx pgx.Tx, id catalog.ID, cascade bool) error {
	behaviour := " RESTRICT"
	if cascade {
		behaviour = " CASCADE"
	}
	drop := func(realtime bool) error {
		statements, err := pg.Column[string](ctx, tx, `
			SELECT format('DROP %s %s', CASE relkind WHEN 'v' THEN 'VIEW' ELSE 'TABLE' END, oid::regclass) || $2
			FROM mqtd_internal.mqts JOIN pg_class ON oid = relation
			WHERE id = $1 AND (relkind = 'v') = $3`, int(id), behaviour, realtime)
		if err != nil {
			return err
		}
		return pg.Run(ctx, tx, statements...)
	}
	if _, err := tx.Exec(ctx, "SELECT FROM mqtd_internal.states WHERE mqt = $1 FOR UPDATE", int(id)); err != nil {
		return err
	}
	// A real-time view depends on the hidden objects, and those depend on a table.
	if err := drop(true); err != nil {
		return err
	}
	if err := dismantle(ctx, tx, id); err != nil {
		return err
	}
	if err := drop(false); err != nil {
		return err
	}
	return forget(ctx, tx, id)
}

// forget takes an MQT out of mqtd's own tables.
func forget(ctx context.Context, tx pgx.Tx, id catalog.ID) error {
	_, err := tx.Exec(ctx, `
		WITH history AS (DELETE FROM mqtd_internal.history WHERE mqt = $1),
		waiting AS (UPDATE mqtd_internal.mqts SET depends_on = array_remove(depends_on, $1) WHERE $1 = ANY (depends_on) AND id <> $1)
		DELETE FROM mqtd_internal.mqts WHERE id = $1`, int(id))
	return err
}

// dismantle drops what an MQT's plan installed, except the named hidden objects.
func dismantle(ctx context.Context, tx pgx.Tx, id catalog.ID, kept ...string) error {
	names := []string{}
	for _, name := range kept {
		names = append(names, id.Prefix()+"_"+name)
	}
	if _, err := tx.Exec(ctx, "CALL mqtd_internal.dismantle($1, $2)", id.Prefix()+"_", names); err != nil {
		return err
	}
	indexes, err := pg.Column[string](ctx, tx, `
		WITH sources AS (DELETE FROM mqtd_internal.sources WHERE mqt = $1),
		modes AS (DELETE FROM mqtd_internal.modes WHERE mqt = $1),
		canaries AS (DELETE FROM mqtd_internal.canaries WHERE mqt = $1)
		SELECT 'DROP INDEX ' || indexrelid::regclass
		FROM mqtd_internal.mqts JOIN pg_index ON indrelid = stored JOIN pg_class ON oid = indexrelid
		WHERE id = $1 AND starts_with(relname, $2)`, int(id), "mqtd_"+id.Prefix()+"_index_")
	if err != nil {
		return err
	}
	return pg.Run(ctx, tx, indexes...)
}

func discard(ctx context.Context, db *pg.DB, id catalog.ID) error {
	return db.Do(ctx, pg.Transaction{Concerns: id}, func(tx pgx.Tx) error {
		// A creator that lost its connection while it committed may have finished after all.
		wanted, err := pg.Column[bool](ctx, tx, `
			SELECT published AND EXISTS (SELECT FROM pg_class WHERE oid = relation) FROM mqtd_internal.mqts WHERE id = $1 FOR UPDATE`, int(id))
		if err != nil || len(wanted) == 0 || wanted[0] {
			return err
		}
		return remove(ctx, tx, id, true)
	})
}
