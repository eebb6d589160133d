package wal

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/mqtd/mqtd/internal/pg"
)

// sender is the server's process that decodes the slot for a Stream. It is read only while a reader
// waits for it. In between, it decodes ahead until the socket is full, so mqtd holds nothing in memory.
type sender struct {
	pid      uint32
	socket   net.Conn
	frontend *pgproto3.Frontend
	// position is where the next reader must start.
	position pglogrepl.LSN
	// relations are the last description of each table, which the server does not repeat for a new reader.
	relations map[uint32]*pglogrepl.RelationMessage
	// awaited is set while a reader waits for messages.
	awaited, closed atomic.Bool

	// writing guards confirmed, and writes to the socket.
	writing   sync.Mutex
	confirmed pglogrepl.LSN
}

// startSender starts at a stored position.
func startSender(ctx context.Context, db *pg.DB, slot string, position pglogrepl.LSN) (*sender, error) {
	ctx, cancel := context.WithTimeout(ctx, pg.SilenceLimit)
	defer cancel()
	conn, err := db.ConnectForReplication(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close(ctx) // This does nothing once it is hijacked.
	if err := conn.Exec(ctx, strings.ReplaceAll(portable, "SET LOCAL", "SET")).Close(); err != nil {
		return nil, err
	}
	if err := pglogrepl.StartReplication(ctx, conn, slot, position, pglogrepl.StartReplicationOptions{
		Mode: pglogrepl.LogicalReplication, PluginArgs: []string{"proto_version '1'", "publication_names 'mqtd'", "messages 'true'"},
	}); err != nil {
		return nil, err
	}
	// The driver does not let heartbeats be written while a reader waits.
	raw, err := conn.Hijack()
	if err != nil {
		return nil, err
	}
	return &sender{pid: raw.PID, socket: raw.Conn, frontend: raw.Frontend, position: position, relations: map[uint32]*pglogrepl.RelationMessage{}}, nil
}

// feed gives a reader all up to the commit of its flusher, which is where its stretch then ends.
func (s *sender) feed(ctx context.Context, r *reader) error {
	defer context.AfterFunc(ctx, s.close)()
	s.awaited.Store(true)
	defer s.awaited.Store(false)
	for _, relation := range s.relations {
		r.take(relation)
	}
	r.to = math.MaxUint64
	for {
		message, err := s.receive()
		if err != nil {
			return err
		}
		switch m := message.(type) {
		case *pglogrepl.RelationMessage:
			s.relations[m.RelationID] = m
		case *pglogrepl.CommitMessage:
			if r.xid == uint64(r.flusher) {
				r.to, s.position = m.TransactionEndLSN, m.TransactionEndLSN
				return r.flush(ctx)
			}
		}
		if err := r.consume(ctx, message); err != nil {
			return err
		}
	}
}

// receive returns the next decoded message.
func (s *sender) receive() (pglogrepl.Message, error) {
	for {
		if err := s.socket.SetReadDeadline(time.Now().Add(pg.SilenceLimit)); err != nil {
			return nil, err
		}
		message, err := s.frontend.Receive()
		if err != nil {
			return nil, err
		}
		switch m := message.(type) {
		case *pgproto3.ErrorResponse:
			return nil, pgconn.ErrorResponseToPgError(m)
		case *pgproto3.CopyDone, *pgproto3.CommandComplete:
			return nil, errors.New("the server ended the stream")
		case *pgproto3.CopyData:
			if len(m.Data) == 0 || m.Data[0] != pglogrepl.XLogDataByteID {
				continue // It is a keepalive.
			}
			data, err := pglogrepl.ParseXLogData(m.Data[1:])
			if err != nil {
				return nil, fmt.Errorf("%w: %w", errMalformed, err)
			}
			return parse(data.WALData)
		}
	}
}

// confirm tells the slot of a position that is stored and committed. With 0 it is a heartbeat, which
// the server is asked to answer if a reader is waiting.
func (s *sender) confirm(position pglogrepl.LSN) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.confirmed = max(s.confirmed, position)
	postgresEpoch := time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)
	// The positions are those written, flushed and applied.
	status := struct {
		Kind        byte
		Positions   [3]pglogrepl.LSN
		Clock       int64
		WantsAnswer bool
	}{pglogrepl.StandbyStatusUpdateByteID, [3]pglogrepl.LSN{s.confirmed, s.confirmed, s.confirmed}, time.Since(postgresEpoch).Microseconds(), s.awaited.Load()}
	data, err := binary.Append(nil, binary.BigEndian, status)
	if err != nil {
		return err
	}
	return s.send(&pgproto3.CopyData{Data: data})
}

func (s *sender) send(message pgproto3.FrontendMessage) error {
	data, err := message.Encode(nil)
	if err == nil {
		err = s.socket.SetWriteDeadline(time.Now().Add(pg.SilenceLimit))
	}
	if err == nil {
		_, err = s.socket.Write(data)
	}
	return err
}

// close ends the server's process, which lets go of the slot a moment later.
func (s *sender) close() {
	if s.closed.Swap(true) {
		return
	}
	if s.writing.TryLock() {
		defer s.writing.Unlock()
		_ = s.send(&pgproto3.Terminate{}) // It only spares the server's log a complaint.
	}
	_ = s.socket.Close() // Nothing is left to save.
}
