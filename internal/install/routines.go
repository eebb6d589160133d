// Package install makes what is in a database match what this binary would put there: mqtd's own tables,
// the routines that all MQTs share, and the generated code, state and triggers of each.
package install

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd"
	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/migrations"
	"github.com/mqtd/mqtd/staging"
)

// routineFiles are applied in this order, since a view or a SQL function needs what it calls to exist.
var routineFiles = []string{
	"internal/catalog/names.sql", "internal/catalog/dependencies.sql", "internal/catalog/notes.sql", "internal/catalog/errors.sql",
	"internal/catalog/ids.sql", "internal/install/on_load.sql", "internal/catalog/definitions.sql", "internal/catalog/query_copies.sql",
	"internal/install/saved_plans.sql", "internal/catalog/horizons.sql", "planner/routines.sql",
	"staging/shapes.sql", "staging/sources.sql", "staging/extensions.sql", "staging/hypertables.sql",
	"staging/moves.sql", "staging/facts.sql", "staging/definitions.sql", "staging/gaps.sql",
	"staging/logs.sql", "staging/logging.sql", "staging/wal/routines.sql", "citus/routines.sql",
	"deferred/method.sql", "deferred/refresh.sql", "deferred/slices.sql", "deferred/from_sql.sql", "deferred/guard.sql", "deferred/faulty.sql", "deferred/idle.sql",
	"deferred/horizons.sql", "deferred/partitions.sql",
	"immediate/writers.sql", "immediate/refresh.sql", "immediate/commit.sql", "immediate/chunks.sql",
	"internal/feed/routines.sql", "internal/install/routines.sql", "internal/report/lag.sql", "internal/report/views.sql",
	"internal/lifecycle/bare.sql", "internal/lifecycle/mend.sql", "internal/lifecycle/from_sql.sql", "internal/lifecycle/restore.sql",
	"internal/subscriber/logged.sql", "internal/subscriber/positions.sql", "internal/subscriber/changes.sql",
}

// grantsFile runs after any change.
const grantsFile = "internal/install/grants.sql"

func readFile(name string) string {
	text, _ := mqtd.Sources.ReadFile(name) // Reading embedded files cannot fail.
	return strings.Replace(string(text), "{own_log_triggers}", staging.OwnLogTriggers(), 1)
}

// Options are for Shared.
type Options struct {
	// MayGoBack lets a binary replace the code of a later one. Only mqtd install does.
	MayGoBack bool
	// Force accepts the publications that take in every new table.
	Force bool
}

// Open tells whether mqtd is installed. If it is, it brings what all MQTs share up to date.
func Open(ctx context.Context, db *pg.DB) (installed bool, err error) {
	if installed, err = migrations.Started(ctx, db); err != nil || !installed {
		return false, err
	}
	return true, Shared(ctx, db, Options{})
}

// Shared installs or upgrades mqtd's own tables and routines, in one transaction and as their owner.
// The MQTs that there are go on with their old code.
func Shared(ctx context.Context, db *pg.DB, options Options) error {
	if err := catalog.RestoreDefinitions(ctx, db); err != nil {
		return err
	}
	if current, err := isCurrent(ctx, db, options); err != nil || current && !options.Force {
		return err
	}
	db.Step("installing mqtd's routines")
	err := db.Do(ctx, pg.Transaction{Concerns: catalog.SharedTables{}}, func(tx pgx.Tx) error {
		if err := waitForInstallers(ctx, tx); err != nil {
			return err
		}
		if err := checkPublications(ctx, tx, options); err != nil {
			return err
		}
		if current, err := isCurrent(ctx, tx, options); err != nil {
			return err
		} else if !current {
			if err := applyShared(ctx, tx); err != nil {
				return err
			}
		}
		if options.Force {
			return catalog.AcceptPublications(ctx, tx)
		}
		return nil
	})
	if pg.Code(err) == pgerrcode.ReadOnlySQLTransaction {
		return fmt.Errorf("this mqtd has to install or upgrade its routines first; run mqtd install on the primary: %w", err)
	}
	return err
}

// waitForInstallers holds up no one else, so it needs no timeout.
func waitForInstallers(ctx context.Context, tx pgx.Tx) error {
	return pg.Run(ctx, tx, "SET LOCAL lock_timeout = 0; SELECT pg_advisory_xact_lock("+strconv.Itoa(catalog.ClaimLock)+"); SET LOCAL lock_timeout = '"+pg.Briefly+"'")
}

func pendingAdditions(ctx context.Context, q pg.Querier) ([]migrations.Migration, error) {
	pending, err := migrations.Pending(ctx, q)
	return slices.DeleteFunc(pending, func(m migrations.Migration) bool { return m.IsCleanup }), err
}

// isCurrent refuses a database that has had this generator and then another. Two binaries would otherwise undo each other's upgrades for ever.
func isCurrent(ctx context.Context, q pg.Querier, options Options) (bool, error) {
	if pending, err := pendingAdditions(ctx, q); err != nil || len(pending) > 0 {
		return false, err
	}
	generators, err := catalog.Generators(ctx, q)
	position := slices.Index(generators, mqtd.Generator())
	if err != nil || position < 0 {
		return false, err
	}
	if position < len(generators)-1 && !options.MayGoBack {
		return false, errors.New("another mqtd has upgraded this database since this one did; use that one, or run mqtd install to go back to this one's code")
	}
	return position == len(generators)-1, nil
}

func checkPublications(ctx context.Context, tx pgx.Tx, options Options) error {
	if pending, err := pendingAdditions(ctx, tx); err != nil || len(pending) == 0 || options.Force {
		return err
	}
	return RefuseOpenPublications(ctx, tx, "")
}

// RefuseOpenPublications comes before creating hidden tables, and one in a schema. A subscriber stops at the first change to a table that it lacks.
func RefuseOpenPublications(ctx context.Context, q pg.Querier, schema string) error {
	open, err := catalog.OpenPublications(ctx, q, schema)
	if err != nil || len(open) == 0 {
		return err
	}
	return fmt.Errorf("the publication %s would take in the tables that mqtd creates, and stop every subscriber that lacks them; "+
		"publish a list of tables instead, or run mqtd install --force to go on regardless", strings.Join(open, " and "))
}

func applyShared(ctx context.Context, tx pgx.Tx) error {
	if started, err := migrations.Started(ctx, tx); err != nil {
		return err
	} else if !started {
		if err := migrations.Start(ctx, tx); err != nil {
			return err
		}
	}
	pending, err := pendingAdditions(ctx, tx)
	if err != nil {
		return err
	}
	for _, migration := range pending {
		if err := migration.Run(ctx, tx); err != nil {
			return err
		}
	}
	for _, file := range routineFiles {
		text := readFile(file)
		changed, err := catalog.SetChecksum(ctx, tx, file, fmt.Sprintf("%x", sha256.Sum256([]byte(text))))
		if err == nil && changed {
			_, err = tx.Exec(ctx, text)
		}
		if err != nil {
			return fmt.Errorf("install %s: %w", file, err)
		}
	}
	if err := staging.RegenerateLogs(ctx, tx); err != nil {
		return err
	}
	if err := catalog.SetGenerator(ctx, tx, mqtd.Generator()); err != nil {
		return err
	}
	if err := pg.Run(ctx, tx, readFile(grantsFile)); err != nil {
		return err
	}
	if _, err := tx.Exec(ctx, "SELECT mqtd_internal.keep_installer($1)", installer()); err != nil {
		return err
	}
	return cleanUp(ctx, tx)
}

// CleanUp drops what only old code used, once none is left.
func CleanUp(ctx context.Context, db *pg.DB) error {
	return db.Do(ctx, pg.Transaction{Concerns: catalog.SharedTables{}}, func(tx pgx.Tx) error {
		if err := waitForInstallers(ctx, tx); err != nil {
			return err
		}
		return cleanUp(ctx, tx)
	})
}

var routineName = regexp.MustCompile(`(?m)^CREATE OR REPLACE (?:FUNCTION|PROCEDURE) mqtd_internal\.(\w+)`)

// strayRoutines are the shared routines that no file has any more.
func strayRoutines(ctx context.Context, q pg.Querier) ([]string, error) {
	var wanted []string
	for _, file := range routineFiles {
		for _, match := range routineName.FindAllStringSubmatch(readFile(file), -1) {
			wanted = append(wanted, match[1])
		}
	}
	return pg.Column[string](ctx, q, `
		SELECT oid::regprocedure::text FROM pg_catalog.pg_proc
		WHERE pronamespace = 'mqtd_internal'::regnamespace AND proname !~ '^[mfl]\d+_' AND proname <> ALL ($1)`, wanted)
}

// NeedsCleanUp tells whether a migration waits for old code to go.
func NeedsCleanUp(ctx context.Context, q pg.Querier) (bool, error) {
	pending, err := migrations.Pending(ctx, q)
	return len(pending) > 0, err
}

func cleanUp(ctx context.Context, tx pgx.Tx) error {
	if hasOldCode, err := catalog.HasOldCode(ctx, tx); err != nil || hasOldCode {
		return err
	}
	strays, err := strayRoutines(ctx, tx)
	if err != nil {
		return err
	}
	if len(strays) > 0 {
		if err := pg.Run(ctx, tx, "DROP ROUTINE "+strings.Join(strays, ", ")+" CASCADE"); err != nil {
			return err
		}
	}
	pending, err := migrations.Pending(ctx, tx)
	for i := 0; i < len(pending) && err == nil; i++ {
		err = pending[i].Run(ctx, tx)
	}
	return err
}

// Borrow installs mqtd's schemas, unless they are there, within a transaction that will be rolled back.
func Borrow(ctx context.Context, tx pgx.Tx) error {
	if started, err := migrations.Started(ctx, tx); err != nil || started {
		return err
	}
	return applyShared(ctx, tx)
}

// Trial runs work in a transaction that it rolls back, with mqtd's schemas there and an ID to spare.
func Trial(ctx context.Context, db *pg.DB, concerns catalog.ID, work func(pgx.Tx, catalog.ID) error) error {
	return db.Do(ctx, pg.Transaction{Rollback: true, Concerns: concerns}, func(tx pgx.Tx) error {
		if err := Borrow(ctx, tx); err != nil {
			return err
		}
		id, err := catalog.NextID(ctx, tx)
		if err != nil {
			return err
		}
		return work(tx, id)
	})
}
