package pgtest

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/mqtd/mqtd/internal/pgtemp"
)

// DB is one test's database, as one role sees it.
type DB struct {
	URL    string
	Name   string
	Server *pgtemp.Server
	// Dir is the working directory of mqtd, where a test may put a config.yaml.
	Dir string
	// Env holds NAME=value entries that override mqtd's environment.
	Env []string

	// Program is the mqtd to run, if not Binary.
	Program string

	kept *pgconn.PgConn
}

var databaseCount atomic.Int64

// New returns an empty database on the package's server, as its owner, who is no superuser.
// It is dropped when the test ends.
func New(t testing.TB) *DB {
	t.Helper()
	requireMain(t)
	must(t, startShared())
	db := NewOn(t, shared)
	t.Cleanup(func() { must(t, shared.DropDatabase(context.Background(), db.Name)) })
	return db
}

// NewOn returns an empty database that lasts as long as the given server.
func NewOn(t testing.TB, server *pgtemp.Server) *DB {
	t.Helper()
	db := nextDatabase(t, server)
	must(t, server.CreateDatabase(t.Context(), db.Name))
	return db
}

// Copy returns a copy of the database, which is much quicker than setting it up again.
// No one may be connected to the original. The copy is dropped when the test ends.
func (db *DB) Copy(t testing.TB) *DB {
	t.Helper()
	other := nextDatabase(t, db.Server)
	must(t, db.Server.CopyDatabase(t.Context(), db.Name, other.Name))
	t.Cleanup(func() { must(t, db.Server.DropDatabase(context.Background(), other.Name)) })
	return other
}

func nextDatabase(t testing.TB, server *pgtemp.Server) *DB {
	name := fmt.Sprintf("test_%d", databaseCount.Add(1))
	return &DB{URL: server.URL(pgtemp.AppRole, name), Name: name, Server: server, Dir: t.TempDir()}
}

// AsRole is the same database as another role, which must exist; "postgres" is the superuser.
// Roles belong to the server, so a test gives those it creates names of their own.
func (db *DB) AsRole(name string) *DB {
	other := *db
	other.URL, other.kept = db.Server.URL(name, db.Name), nil
	return &other
}

// On is the database of the same name on another server, such as a standby, as its owner.
func (db *DB) On(server *pgtemp.Server) *DB {
	other := *db
	other.Server = server
	return other.AsRole(pgtemp.AppRole)
}

// Connect opens a connection that is closed when the test ends.
func (db *DB) Connect(t testing.TB) *pgx.Conn {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), db.URL)
	must(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) }) // the test may have broken it on purpose
	return conn
}
