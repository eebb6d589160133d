package pg

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// IsPooled tells whether a pooler stands between a transaction and the server.
func IsPooled(tx pgx.Tx) bool { return watchOf(tx.Conn()).serverStart == "" }

// SilenceLimit is how long either end of a replication connection waits for a sign of life from the other.
const SilenceLimit = silenceLimit

// ConnectForReplication opens a connection for logical replication, as the connecting role. No watch looks
// after it: its user must send heartbeats, or the server ends it after SilenceLimit.
func (db *DB) ConnectForReplication(ctx context.Context) (*pgconn.PgConn, error) {
	config := &db.Config().ConnConfig.Config // This is a copy.
	config.RuntimeParams["replication"] = "database"
	config.RuntimeParams["wal_sender_timeout"] = SilenceLimit.String()
	config.RuntimeParams["statement_timeout"] = "0"
	if db.Version >= 170000 {
		config.RuntimeParams["transaction_timeout"] = "0"
	}
	return pgconn.ConnectConfig(ctx, config)
}
