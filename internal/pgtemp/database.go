package pgtemp

import (
	"context"
	"fmt"
	"net"
	"net/url"
	"strconv"

	"github.com/jackc/pgx/v5"
)

// URL connects to a database as a role.
func (s *Server) URL(role, database string) string {
	address := url.URL{
		Scheme:   "postgres",
		User:     url.User(role),
		Host:     net.JoinHostPort(host, strconv.Itoa(s.port)),
		Path:     "/" + database,
		RawQuery: "sslmode=disable",
	}
	return address.String()
}

// CreateDatabase makes an empty database that AppRole owns.
func (s *Server) CreateDatabase(ctx context.Context, name string) error {
	return s.admin(ctx, "CREATE DATABASE "+pgx.Identifier{name}.Sanitize()+" OWNER "+AppRole)
}

// CopyDatabase makes a database that AppRole owns from one to which no one is connected.
func (s *Server) CopyDatabase(ctx context.Context, original, name string) error {
	return s.admin(ctx, "CREATE DATABASE "+pgx.Identifier{name}.Sanitize()+" OWNER "+AppRole+" TEMPLATE "+pgx.Identifier{original}.Sanitize())
}

// DropDatabase drops a database, ending its connections.
func (s *Server) DropDatabase(ctx context.Context, name string) error {
	// FORCE gives up at a replication slot that is in use.
	err := s.admin(ctx, `
		SELECT pg_terminate_backend(active_pid, 10000)
		FROM pg_replication_slots
		WHERE database = $1 AND active`, name)
	if err != nil {
		return err
	}
	return s.admin(ctx, "DROP DATABASE "+pgx.Identifier{name}.Sanitize()+" WITH (FORCE)")
}

func (s *Server) admin(ctx context.Context, sql string, args ...any) error {
	conn, err := pgx.Connect(ctx, s.URL(Superuser, "postgres"))
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	if _, err := conn.Exec(ctx, sql, args...); err != nil {
		return fmt.Errorf("%s: %w", sql, err)
	}
	return nil
}
