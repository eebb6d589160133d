// Package pg connects to a database, and runs transactions that give way to the application and try again.
package pg

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgconn/ctxwatch"
	"github.com/jackc/pgx/v5/pgxpool"
)

const oldestServer = 15

// Reporter hears of work under way.
type Reporter interface {
	// Step names what has just begun and may take long.
	Step(what string)
	// Notice says something that the user should know even when no one is watching.
	Notice(text string)
}

// Querier is a pool or a transaction.
type Querier interface {
	Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error)
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

// DB is a database. It keeps no state in its sessions, so a pooler in transaction mode may stand between.
// Queries on the pool itself run under the user's search_path; those in a Transaction do not.
type DB struct {
	*pgxpool.Pool
	Reporter
	// role owns mqtd's schemas, if the connecting role is another one.
	role string
	// monitors is set if the connecting role need not be a member of that one.
	monitors bool
	// DateStyle is the one that the user's connections get.
	DateStyle string
	// Version is the server's, as in server_version_num.
	Version int
	// limits are the statements that every transaction starts with.
	limits string
}

// Connect opens up to the given number of connections, as they are needed. An empty URL means libpq's PG* variables.
func Connect(ctx context.Context, url string, connections int, reporter Reporter) (*DB, error) {
	return connect(ctx, url, connections, reporter, silenceLimit)
}

// ErrNotOwner means that the connecting role cannot act as mqtd's owner. The owner's name follows it.
var ErrNotOwner = errors.New("mqtd in this database belongs to the role")

// ConnectToMonitor is Connect for any role, which may read only what it was granted.
func ConnectToMonitor(ctx context.Context, url string, reporter Reporter) (*DB, error) {
	return open(ctx, url, 1, &DB{Reporter: reporter, monitors: true}, silenceLimit)
}

func connect(ctx context.Context, url string, connections int, reporter Reporter, silence time.Duration) (*DB, error) {
	return open(ctx, url, connections, &DB{Reporter: reporter}, silence)
}

func open(ctx context.Context, url string, connections int, db *DB, silence time.Duration) (*DB, error) {
	settings, err := parseURL(url)
	if err != nil {
		return nil, err
	}
	settings.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error { return startWatch(ctx, conn, silence) }
	settings.PingTimeout = silence / 4
	settings.MaxConns = int32(connections)
	connection := settings.ConnConfig
	connection.DefaultQueryExecMode = pgx.QueryExecModeExec
	connection.RuntimeParams["client_encoding"] = "UTF8"
	connection.Tracer = watchTracer{}
	connection.BuildContextWatcherHandler = func(conn *pgconn.PgConn) ctxwatch.Handler {
		// A quick statement is left to finish, as a cancel request that crosses its end may hit something else behind a pooler.
		return &pgconn.CancelRequestContextWatcherHandler{Conn: conn, CancelRequestDelay: 200 * time.Millisecond, DeadlineDelay: 5 * time.Second}
	}
	pool, err := pgxpool.NewWithConfig(ctx, settings)
	if err != nil {
		return nil, err
	}
	db.Pool = pool
	if err := db.greet(ctx, silence); err != nil {
		pool.Close()
		return nil, err
	}
	// The driver reads times only in the ISO style. Queries are still evaluated in the user's.
	if style, order, _ := strings.Cut(db.DateStyle, ","); style != "ISO" {
		pool.Close()
		settings = settings.Copy()
		settings.ConnConfig.RuntimeParams["DateStyle"] = "ISO," + order
		delete(settings.ConnConfig.RuntimeParams, "datestyle")
		db.Pool, err = pgxpool.NewWithConfig(ctx, settings)
	}
	return db, err
}

func (db *DB) greet(ctx context.Context, silence time.Duration) error {
	var version, owner string
	var member bool
	var s server
	err := db.QueryRow(ctx, `
		SELECT pg_catalog.current_setting('server_version_num'), pg_catalog.current_setting('DateStyle'),
		       coalesce(rolname, ''), coalesce(pg_catalog.pg_has_role(nspowner, 'MEMBER'), true), pg_catalog.version() LIKE '%linux%'
		FROM (SELECT) AS _
		LEFT JOIN pg_catalog.pg_namespace ON nspname = 'mqtd_internal'
		LEFT JOIN pg_catalog.pg_roles ON pg_roles.oid = nspowner AND rolname <> current_user`).Scan(&version, &db.DateStyle, &owner, &member, &s.linux)
	if err != nil {
		return fmt.Errorf("cannot reach the database; check that it is up, and --database-url or MQTD_DATABASE_URL: %w", err)
	}
	if err := checkVersion(version); err != nil {
		return err
	}
	if !member && db.monitors {
		owner = ""
	} else if !member {
		return fmt.Errorf("%w %s; connect as that role or as a member of it", ErrNotOwner, owner)
	}
	_, err = db.Exec(ctx, "SELECT pg_catalog.set_config('client_connection_check_interval', '500ms', true)")
	if err != nil && Code(err) != pgerrcode.InvalidParameterValue {
		return err
	}
	s.checksClients = err == nil
	s.version, _ = strconv.Atoi(version) // checkVersion has seen it.
	db.role, db.Version, db.limits = owner, s.version, s.limits(silence)
	return nil
}

func checkVersion(number string) error {
	if version, _ := strconv.Atoi(number); version/10000 < oldestServer {
		return fmt.Errorf("the server runs PostgreSQL %d, and mqtd needs %d or later", version/10000, oldestServer)
	}
	return nil
}

// Code returns an error's SQLSTATE, or "".
func Code(err error) string {
	if server := (*pgconn.PgError)(nil); errors.As(err, &server) {
		return server.Code
	}
	return ""
}

// Column runs a query of one column.
func Column[T any](ctx context.Context, q Querier, sql string, args ...any) ([]T, error) {
	rows, err := q.Query(ctx, sql, args...)
	if err != nil {
		return nil, err
	}
	return pgx.CollectRows(rows, pgx.RowTo[T])
}

// Rows runs a query whose columns match the fields of a struct by position.
func Rows[T any](ctx context.Context, q Querier, sql string, args ...any) ([]T, error) {
	rows, err := q.Query(ctx, sql, args...)
	if err != nil {
		return nil, err
	}
	return pgx.CollectRows(rows, pgx.RowToStructByPos[T])
}

// Run executes statements in order.
func Run(ctx context.Context, q Querier, statements ...string) error {
	for _, statement := range statements {
		if _, err := q.Exec(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

// Message words an error for people: the server's own text with its detail and hint, without its codes.
func Message(err error) string { return reword(err.Error(), err) }

// reword replaces, in a text, each of the server's errors that err wraps or joins.
func reword(text string, err error) string {
	switch err := err.(type) { //nolint:errorlint // It visits every error in the tree.
	case *pgconn.PgError:
		parts := slices.DeleteFunc([]string{err.Message, err.Detail, err.Hint}, func(part string) bool { return part == "" })
		return strings.Replace(text, err.Error(), strings.Join(parts, "\n"), 1)
	case interface{ Unwrap() error }:
		return reword(text, err.Unwrap())
	case interface{ Unwrap() []error }:
		for _, joined := range err.Unwrap() {
			text = reword(text, joined)
		}
	}
	return text
}
