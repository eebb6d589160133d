package subscriber

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/pg"
)

const (
	channel = "mqtd_changes"
	// pollInterval bounds the wait where no notification comes, as behind a pooler.
	pollInterval = time.Second
	// atomicWrite is the most that a pipe takes in one piece, so that a killed process leaves no part of a shorter line in it.
	atomicWrite = 4096
)

// errOutput marks a failure to print, which trying again would not mend.
var errOutput = errors.New("print the changes")

// Printer writes a subscriber's changes as JSON lines.
//
// It reserves a batch in one transaction, and prints and takes it in the next. If it dies in between, the very same batch comes again.
// A later net difference could leave out a row that was printed and has gone since.
type Printer struct {
	DB   *pg.DB
	Name string
	Out  io.Writer
}

// Subscribe starts the subscription to a table, named as in SQL, unless it is there.
func (p Printer) Subscribe(ctx context.Context, table string) error {
	var qualified string
	err := p.DB.QueryRow(ctx, "SELECT (pg_catalog.pg_identify_object('pg_catalog.pg_class'::pg_catalog.regclass, $1::pg_catalog.regclass, 0)).identity", table).Scan(&qualified)
	if err != nil {
		return err
	}
	err = p.do(ctx, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, "SELECT mqtd.subscribe($1, $2)", qualified, p.Name)
		return err
	})
	if pg.Code(err) == pgerrcode.InvalidSchemaName {
		return fmt.Errorf("%s is not a materialized query table; mqtd create table makes one", table)
	}
	return err
}

// do works as the connecting role, to which the subscriber belongs, even if that could act as mqtd's owner.
func (p Printer) do(ctx context.Context, work func(pgx.Tx) error) error {
	return p.DB.Do(ctx, pg.Transaction{}, func(tx pgx.Tx) error {
		if err := pg.Run(ctx, tx, "SET LOCAL role TO DEFAULT"); err != nil {
			return err
		}
		return work(tx)
	})
}

// CatchUp prints all that has changed so far.
func (p Printer) CatchUp(ctx context.Context) error {
	// The first batch may be an old one, whose printing was cut short.
	for range 2 {
		var reserved bool
		err := p.do(ctx, func(tx pgx.Tx) error {
			return tx.QueryRow(ctx, "SELECT mqtd.reserve_changes($1)", p.Name).Scan(&reserved)
		})
		if err != nil || !reserved {
			return err
		}
		if err := p.do(ctx, func(tx pgx.Tx) error { return p.print(ctx, tx) }); err != nil {
			return err
		}
	}
	return nil
}

func (p Printer) print(ctx context.Context, tx pgx.Tx) error {
	rows, err := tx.Query(ctx, `SELECT weight, "row"::text FROM mqtd.changes($1)`, p.Name)
	if err != nil {
		return err
	}
	out := bufio.NewWriterSize(p.Out, atomicWrite)
	var weight int
	var row string
	_, err = pgx.ForEachRow(rows, []any{&weight, &row}, func() error {
		line := fmt.Sprintf("{\"weight\": %d, \"row\": %s}\n", weight, row)
		if len(line) > out.Available() {
			_ = out.Flush() // The next write returns its error.
		}
		_, err := out.WriteString(line)
		return err
	})
	if failure := out.Flush(); failure != nil {
		return fmt.Errorf("%w: %w", errOutput, failure)
	}
	return err
}

// Follow prints changes as they come, until the context ends. It outlasts a lost connection.
func (p Printer) Follow(ctx context.Context) error {
	wakes := p.DB.Listen(ctx, channel)
	wasCutOff := false
	for {
		err := p.CatchUp(ctx)
		switch {
		case ctx.Err() != nil:
			return nil //nolint:nilerr // Being told to stop is how it ends, and what was cut short comes again.
		case err != nil && !isPassing(err):
			return err
		case err != nil && !wasCutOff:
			p.DB.Notice("trying again after: " + pg.Message(err))
		}
		wasCutOff = err != nil
		select {
		case <-ctx.Done():
		case <-wakes:
		case <-time.After(pollInterval):
		}
	}
}

// isPassing tells whether an error comes from the network, or from a server that is stopping or starting.
func isPassing(err error) bool {
	code := pg.Code(err)
	return code == "" && !errors.Is(err, errOutput) || strings.HasPrefix(code, "08") || strings.HasPrefix(code, "57") || code == pgerrcode.TooManyConnections
}
