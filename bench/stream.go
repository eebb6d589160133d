package main

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/mqtd/mqtd/deferred"
	"github.com/mqtd/mqtd/internal/casefile"
	"github.com/mqtd/mqtd/internal/lifecycle"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/internal/pgtemp"
	"github.com/mqtd/mqtd/staging/wal"
)

// stream measures what an old open transaction costs a logical refresh of one row. That transaction
// keeps the slot's restart point before a bulk insert into another table.
func (b *bench) stream(ctx context.Context) error {
	return onServer(ctx, map[string]string{"wal_level": "logical"}, func(server *pgtemp.Server) error {
		db := load(ctx, server, "stream", workloadFile("retail"), b.scale)
		db.create("rollup", db.query("rollup"), casefile.Logical, "")
		command, daemon := db.warmLogicalRefresh(false), db.warmLogicalRefresh(true)
		var heldCommand, heldDaemon float64
		db.connected(func(old *pgconn.PgConn) {
			db.timeIn(old, "BEGIN", "UPDATE buyers SET name = name WHERE id = 0")
			db.time("CREATE TABLE other AS TABLE sales")
			heldCommand, heldDaemon = db.warmLogicalRefresh(false), db.warmLogicalRefresh(true)
		})
		if db.verify(); db.err == nil {
			printHeader("A warm logical refresh", "Time with an old open transaction, over time without")
			printRow("Through the daemon's stream", figure(heldDaemon/daemon))
			printRow("Through SQL, as by a command", figure(heldCommand/command))
		}
		return db.err
	})
}

// warmLogicalRefresh is the median time of a whole refresh, with its reading of the WAL, in a process that has done one before.
func (db *database) warmLogicalRefresh(streamed bool) float64 {
	const cold, warm = 2, 9
	took := make([]float64, cold+warm)
	db.withMqtd(func(mqtd *pg.DB) error {
		ctx, stop := context.WithCancel(db.ctx)
		if streamed {
			var stream *wal.Stream
			ctx, stream = wal.WithStream(ctx, mqtd)
			defer stream.Wait()
		}
		defer stop()
		all, err := lifecycle.Open(ctx, mqtd)
		for i := 0; i < len(took) && err == nil; i++ {
			_, unwritten := mqtd.Exec(ctx, "UPDATE sales SET amount = amount + 1 WHERE id = 1")
			started := time.Now()
			_, err = lifecycle.RefreshTogether(ctx, mqtd, []deferred.Job{{MQT: all[0], Method: deferred.Incremental}})
			took[i], err = time.Since(started).Seconds(), errors.Join(unwritten, err)
		}
		return err
	})
	return median(took[cold:])
}
