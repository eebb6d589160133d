package wal

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/pg"
)

const (
	// lookEvery is how soon a stream notices that another process wants something of it.
	lookEvery = 100 * time.Millisecond
	// connectAgainAfter is the pause after the server has refused a replication connection.
	connectAgainAfter = time.Minute
)

// mayBeSynchronous holds if the server could take the stream for a synchronous standby. Commits would then wait for mqtd.
const mayBeSynchronous = `(
	pg_catalog.strpos(pg_catalog.current_setting('synchronous_standby_names'), '*') > 0 OR
	pg_catalog.strpos(pg_catalog.lower(pg_catalog.current_setting('synchronous_standby_names')), pg_catalog.lower(pg_catalog.current_setting('application_name'))) > 0)`

// Stream keeps a replication connection open from one reader to the next, so that the server decodes
// each part of the WAL once. It is only a shortcut: without it, a reader decodes through SQL.
type Stream struct {
	db *pg.DB
	// life ends when the stream must close for good.
	life    context.Context
	asked   chan struct{}
	keepers sync.WaitGroup
	current atomic.Pointer[sender]

	// turn guards the rest. Readers hold Lock too, but one whose connection has died may not know it yet.
	turn sync.Mutex
	// failed is set from a failure until a reader has got past it through SQL.
	failed    bool
	notBefore time.Time
	lastRead  time.Time
}

type streamKey struct{}

// WithStream returns a context in which the WAL is read through a stream. That opens when it is first needed, and closes when the context ends.
func WithStream(ctx context.Context, db *pg.DB) (context.Context, *Stream) {
	s := &Stream{db: db, life: ctx, asked: make(chan struct{}, 1)}
	return context.WithValue(ctx, streamKey{}, s), s
}

// streamOf returns nil for a command.
func streamOf(ctx context.Context) *Stream {
	s, _ := ctx.Value(streamKey{}).(*Stream)
	return s
}

// Asked signals that a command is waiting for a Pump.
func (s *Stream) Asked() <-chan struct{} { return s.asked }

// Wait returns once the stream has closed for good. No reader may be left.
func (s *Stream) Wait() { s.keepers.Wait() }

// sender returns nil unless the stream is open.
func (s *Stream) sender() *sender {
	if s == nil {
		return nil
	}
	if current := s.current.Load(); current != nil && !current.closed.Load() {
		return current
	}
	return nil
}

// read stages a reader's stretch from the stream if it can, and else through SQL. So only SQL ever finds a gap.
func (s *Stream) read(ctx context.Context, db *pg.DB, r *reader) error {
	if s == nil {
		return r.peek(ctx, db)
	}
	s.turn.Lock()
	defer s.turn.Unlock()
	s.lastRead = time.Now()
	source, err := s.open(ctx, r)
	if err != nil {
		return err
	}
	if source != nil {
		if err = r.attempt(ctx, func() error { return source.feed(ctx, r) }); err == nil {
			return nil
		}
		// A server process that has failed to decode must not decode again.
		source.close()
		if ctx.Err() != nil || pg.Code(err) == pgerrcode.LockNotAvailable {
			return err
		}
		s.failed = true
	}
	err = r.peek(ctx, db)
	s.failed = s.failed && err != nil
	return err
}

// hasRested tells whether the server has listed its open transactions in the WAL since the last reader, as it does
// 15 s after a write. A slot's restart point moves only when a position past such a list is confirmed.
func (s *Stream) hasRested() bool {
	const rest = 20 * time.Second
	if s == nil {
		return false
	}
	s.turn.Lock()
	defer s.turn.Unlock()
	return time.Since(s.lastRead) > rest
}

// warmUp opens the stream ahead of the next reader. The transaction must hold Lock.
func (s *Stream) warmUp(ctx context.Context, tx pgx.Tx) error {
	if s == nil || s.sender() != nil {
		return nil
	}
	s.turn.Lock()
	defer s.turn.Unlock()
	r, err := newReader(ctx, s.db, tx)
	if r != nil {
		_, err = s.open(ctx, r)
	}
	return err
}

// open returns a sender that stands where a reader starts, or nil if there can be none.
func (s *Stream) open(ctx context.Context, r *reader) (*sender, error) {
	if current := s.sender(); current != nil {
		if current.position == r.from {
			return current, nil
		}
		current.close() // The last reader was rolled back, and a stream cannot go back.
	}
	if s.failed || time.Now().Before(s.notBefore) || pg.IsPooled(r.tx) {
		return nil, nil
	}
	slots, err := pg.Column[string](ctx, r.tx, "SELECT mqtd_internal.slot_name() WHERE NOT "+mayBeSynchronous)
	if err != nil || len(slots) == 0 {
		return nil, err
	}
	if err := vacate(ctx, s.db); err != nil {
		return nil, err
	}
	started, err := startSender(ctx, s.db, slots[0], r.from)
	if err != nil {
		if ctx.Err() != nil || pg.Code(err) == pgerrcode.ObjectInUse {
			return nil, err
		}
		s.notBefore = time.Now().Add(connectAgainAfter)
		s.db.Notice("reading the WAL through SQL, which can be slower, for want of a replication connection: " + pg.Message(err))
		return nil, nil
	}
	s.current.Store(started)
	s.keepers.Go(func() { s.keep(started) })
	return started, nil
}

// keep sends heartbeats, and closes a sender as soon as it could be in anyone's way. That includes
// a server that is shutting down, which waits for its senders but refuses the query here.
func (s *Stream) keep(kept *sender) {
	defer kept.close()
	looks, heartbeats := time.NewTicker(lookEvery), time.NewTicker(pg.SilenceLimit/4)
	defer looks.Stop()
	defer heartbeats.Stop()
	for stays := true; stays && !kept.closed.Load(); {
		select {
		case <-s.life.Done():
			return
		case <-heartbeats.C:
			stays = kept.confirm(0) == nil
		case <-looks.C:
			stays = s.look(kept)
		}
	}
}

// look passes on a request to read, and tells whether a sender may stay. It waits for no lock.
func (s *Stream) look(kept *sender) (stays bool) {
	var asked bool
	err := s.db.QueryRow(s.life, `
		SELECT pg_catalog.pg_try_advisory_xact_lock($1::int, $2::int) AND NOT `+mayBeSynchronous+`
		         AND pg_catalog.to_regnamespace('mqtd_internal') IS NOT NULL
		         AND EXISTS (SELECT FROM pg_catalog.pg_get_replication_slots() WHERE active_pid = $4::int),
		       NOT pg_catalog.pg_try_advisory_xact_lock($1::int, $3::int)`,
		catalog.ClaimLock, catalog.SlotWantedLock, catalog.ReadWantedLock, int64(kept.pid)).Scan(&stays, &asked)
	if asked {
		select {
		case s.asked <- struct{}{}:
		default:
		}
	}
	return err == nil && stays
}
