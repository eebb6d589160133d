package pg

import (
	"context"
	"io"

	"github.com/jackc/pgx/v5"
)

// These go past the driver's own calls to the connection below. Nothing else may, as a heartbeat could be using it.

// RunOne executes text that must be one statement: the extended protocol refuses a second.
func RunOne(ctx context.Context, tx pgx.Tx, statement string) error {
	defer watchOf(tx.Conn()).use()()
	return tx.Conn().PgConn().ExecParams(ctx, statement, nil, nil, nil, nil).Read().Err
}

// Copy runs a COPY FROM STDIN.
func Copy(ctx context.Context, tx pgx.Tx, data io.Reader, statement string) error {
	defer watchOf(tx.Conn()).use()()
	_, err := tx.Conn().PgConn().CopyFrom(ctx, data, statement)
	return err
}

// Discard closes a transaction's connection without ending the transaction first. The server's
// process then ends, also behind a pooler, which cannot hand a connection on in that state.
func Discard(ctx context.Context, tx pgx.Tx) {
	defer watchOf(tx.Conn()).use()()
	_ = tx.Conn().Close(ctx) // It is closed whether or not the server heard the goodbye.
}
