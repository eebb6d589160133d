package pg

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
)

// server is what decides which settings a server takes.
type server struct {
	version int
	linux   bool
	// checksClients is false where client_connection_check_interval must be 0, as on Windows.
	checksClients bool
}

// limits returns the statements that let a transaction take as long as it needs while mqtd lives,
// and end it once mqtd has been killed or silent. None takes a snapshot or outlasts the transaction.
func (s server) limits(silence time.Duration) string {
	probeSeconds := max(1, int(silence.Seconds())/4)
	settings := []string{
		"statement_timeout = 0",
		fmt.Sprint("idle_in_transaction_session_timeout = ", silence.Milliseconds()),
		// These find a cut in the middle of a statement, when the transaction is not idle.
		fmt.Sprint("tcp_keepalives_idle = ", probeSeconds),
	}
	if s.checksClients {
		settings = append(settings, "client_connection_check_interval = '500ms'",
			fmt.Sprint("tcp_keepalives_interval = ", probeSeconds), "tcp_keepalives_count = 3")
	} else {
		// Windows always sends ten probes.
		settings = append(settings, "tcp_keepalives_interval = 1")
	}
	if s.linux {
		settings = append(settings, fmt.Sprint("tcp_user_timeout = ", silence.Milliseconds()))
	}
	if s.version >= 170000 {
		settings = append(settings, "transaction_timeout = 0")
	}
	return "SET LOCAL " + strings.Join(settings, "; SET LOCAL ")
}

// Begin opens a READ COMMITTED transaction as the connecting role, with the user's search_path.
// Like those of Do, it has no time limit, and the server ends it if mqtd falls silent.
func (db *DB) Begin(ctx context.Context) (pgx.Tx, error) {
	return db.BeginTx(ctx, pgx.TxOptions{BeginQuery: "BEGIN ISOLATION LEVEL READ COMMITTED; " + db.limits})
}
