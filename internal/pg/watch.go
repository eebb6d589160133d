package pg

import (
	"context"
	"errors"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// silenceLimit is how long either end of a connection waits for a sign of life from the other.
// It leaves room for the locks of a mqtd that is cut off to be gone within 30 seconds.
const silenceLimit = 20 * time.Second

// watch looks after one connection while its user is quiet or waiting.
//
// The server ends a transaction of mqtd's that has been idle for the limit, so the watch sends a
// heartbeat between statements. During a long statement it asks, on another connection, whether the
// server is still there. If either gets no answer, it closes the socket, which fails the user's call.
type watch struct {
	conn   *pgconn.PgConn
	config *pgconn.Config
	limit  time.Duration
	// serverStart tells this server from others at the same address. It is "" behind a pooler,
	// where the connection has no server process of its own.
	serverStart string
	// lost ends when the watch has given the connection up.
	lost     context.Context
	markLost context.CancelFunc

	mu sync.Mutex
	// calls counts those under way. A heartbeat may use the connection only while there are none.
	calls int
	// timer is the next check, or nil if there is nothing to look after.
	timer *time.Timer
}

const watchKey = "mqtd.watch"

func startWatch(ctx context.Context, conn *pgx.Conn, limit time.Duration) error {
	w := &watch{conn: conn.PgConn(), config: &conn.Config().Config, limit: limit}
	w.lost, w.markLost = context.WithCancel(context.Background())
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err := conn.QueryRow(ctx, `
		SELECT CASE WHEN pg_catalog.pg_backend_pid() = $1::bigint THEN extract(epoch FROM pg_catalog.pg_postmaster_start_time())::text ELSE '' END`,
		int64(w.conn.PID())).Scan(&w.serverStart)
	w.conn.CustomData()[watchKey] = w
	return err
}

// watchOf returns nil while the connection is being set up.
func watchOf(conn *pgx.Conn) *watch {
	w, _ := conn.PgConn().CustomData()[watchKey].(*watch)
	return w
}

// use keeps heartbeats off the connection until done is called.
func (w *watch) use() (done func()) {
	if w == nil {
		return func() {}
	}
	count := func(change int) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.calls += change
		w.schedule()
	}
	count(1)
	return sync.OnceFunc(func() { count(-1) })
}

// schedule replaces the next check. The caller holds mu.
func (w *watch) schedule() {
	w.stop()
	if w.calls == 0 && (w.conn.IsClosed() || w.conn.TxStatus() == 'I') {
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(w.limit/4, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.timer == timer {
			w.check()
		}
	})
	w.timer = timer
}

func (w *watch) stop() {
	if w.timer != nil {
		w.timer.Stop()
		w.timer = nil
	}
}

// check runs with mu held. It lets go of it while it uses another connection, so that the user's call can end.
func (w *watch) check() {
	ctx, cancel := context.WithTimeout(context.Background(), w.limit*3/4)
	defer cancel()
	var alive bool
	if w.calls == 0 {
		alive = w.conn.Ping(ctx) == nil
	} else {
		due := w.timer
		w.mu.Unlock()
		alive = !w.serverIsGone(ctx)
		w.mu.Lock()
		if w.timer != due {
			return
		}
	}
	if alive {
		w.schedule()
		return
	}
	w.markLost()
	_ = w.conn.Conn().Close() // It may be closed already.
}

// serverIsGone tells whether the server is silent, or has ended the connection's process.
// A refusal, as for too many connections, says nothing of a connection that is open already.
func (w *watch) serverIsGone(ctx context.Context) bool {
	other, err := pgconn.ConnectConfig(ctx, w.config)
	if err != nil {
		return errors.Is(err, context.DeadlineExceeded) || errors.Is(err, os.ErrDeadlineExceeded)
	}
	defer func() { _ = other.Close(ctx) }() // It only read.
	if w.serverStart == "" {
		return false
	}
	result := other.ExecParams(ctx, `
		SELECT WHERE extract(epoch FROM pg_catalog.pg_postmaster_start_time())::text = $1
		  AND NOT EXISTS (SELECT FROM pg_catalog.pg_stat_activity WHERE pid = $2)`,
		[][]byte{[]byte(w.serverStart), strconv.AppendUint(nil, uint64(w.conn.PID()), 10)}, nil, nil, nil).Read()
	return result.Err == nil && result.CommandTag.RowsAffected() > 0
}

// watchTracer tells each connection's watch when the driver's calls begin and end.
type watchTracer struct{}

type callKey struct{}

func beginCall(ctx context.Context, conn *pgx.Conn) context.Context {
	return context.WithValue(ctx, callKey{}, watchOf(conn).use())
}

func endCall(ctx context.Context) {
	if done, ok := ctx.Value(callKey{}).(func()); ok {
		done()
	}
}

func (watchTracer) TraceQueryStart(ctx context.Context, conn *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	return beginCall(ctx, conn)
}

func (watchTracer) TraceBatchStart(ctx context.Context, conn *pgx.Conn, _ pgx.TraceBatchStartData) context.Context {
	return beginCall(ctx, conn)
}

func (watchTracer) TraceCopyFromStart(ctx context.Context, conn *pgx.Conn, _ pgx.TraceCopyFromStartData) context.Context {
	return beginCall(ctx, conn)
}

func (watchTracer) TracePrepareStart(ctx context.Context, conn *pgx.Conn, _ pgx.TracePrepareStartData) context.Context {
	return beginCall(ctx, conn)
}

func (watchTracer) TraceQueryEnd(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryEndData) {
	endCall(ctx)
}

func (watchTracer) TraceBatchQuery(context.Context, *pgx.Conn, pgx.TraceBatchQueryData) {}

func (watchTracer) TraceBatchEnd(ctx context.Context, _ *pgx.Conn, _ pgx.TraceBatchEndData) {
	endCall(ctx)
}

func (watchTracer) TraceCopyFromEnd(ctx context.Context, _ *pgx.Conn, _ pgx.TraceCopyFromEndData) {
	endCall(ctx)
}

func (watchTracer) TracePrepareEnd(ctx context.Context, _ *pgx.Conn, _ pgx.TracePrepareEndData) {
	endCall(ctx)
}

func (watchTracer) TraceRelease(_ *pgxpool.Pool, data pgxpool.TraceReleaseData) {
	if w := watchOf(data.Conn); w != nil {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.stop()
	}
}
