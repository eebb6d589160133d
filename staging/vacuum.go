package staging

import (
	"context"
	"fmt"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/pg"
)

// DeadRows is how many make a staging table or a log worth vacuuming.
const DeadRows = 500

const largeBytes = 64_000_000

// Trim deletes from some logs what all their readers have read.
func Trim(ctx context.Context, db *pg.DB, logs []catalog.LogID) (err error) {
	for i := 0; i < len(logs) && err == nil; i++ {
		err = db.Do(ctx, pg.Transaction{}, func(tx pgx.Tx) error {
			_, err := tx.Exec(ctx, "SELECT mqtd_internal.trim_log(id) FROM mqtd_internal.logs WHERE id = $1", int(logs[i]))
			return err
		})
	}
	return err
}

// TrimLarge trims the large logs, and so cuts loose any reader that is far behind, for a database in which nothing else may run.
func TrimLarge(ctx context.Context, db *pg.DB) error {
	logs, err := catalog.FilledLogs(ctx, db, largeBytes)
	if err != nil {
		return err
	}
	return Trim(ctx, db, logs)
}

// Vacuum frees the room that merged changes took, for later ones. Autovacuum comes by once a minute at best.
//
// Shrinking a file takes a lock that stops writers, and readers on a standby. A log is read through its index, so it never shrinks.
// A staging table is read whole, and shrinks only after a burst.
func Vacuum(ctx context.Context, db *pg.DB, tables []catalog.BusyTable) error {
	for _, table := range tables {
		_, err := db.Exec(ctx, fmt.Sprintf("VACUUM (SKIP_LOCKED, TRUNCATE %t) %s", !table.IsLog && table.Bytes > largeBytes, table.Name))
		// Its MQT may have been dropped since.
		if err != nil && pg.Code(err) != pgerrcode.UndefinedTable {
			return err
		}
	}
	return nil
}

// ClearUp trims and vacuums an MQT's logs and staging tables, as is worth doing after a large merge.
func ClearUp(ctx context.Context, db *pg.DB, id catalog.ID) error {
	logs, err := catalog.LogsOf(ctx, db, id)
	if err != nil {
		return err
	}
	if err := Trim(ctx, db, logs); err != nil {
		return err
	}
	tables, err := catalog.TablesOfChanges(ctx, db, id)
	if err != nil {
		return err
	}
	return Vacuum(ctx, db, tables)
}
