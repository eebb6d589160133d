package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/mqtd/mqtd/internal/casefile"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/daemon"
	"github.com/mqtd/mqtd/internal/lifecycle"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/internal/pgtemp"
	"github.com/mqtd/mqtd/internal/report"
)

const workloads = "testdata/workloads"

func workloadFile(name string) string { return filepath.Join(workloads, name+".sql") }

// database is a workload, loaded. After its first error it does nothing, and err holds that error.
type database struct {
	casefile.Case
	ctx    context.Context
	server *pgtemp.Server
	name   string
	err    error
	// pause lets the processes that a cluster's nodes had for earlier connections end. They would take a core from the next statement.
	pause time.Duration
}

func load(ctx context.Context, server *pgtemp.Server, name, file string, scale float64) *database {
	db := &database{ctx: ctx, server: server, name: name}
	if db.Case, db.err = casefile.Read(file); db.err == nil {
		db.err = server.CreateDatabase(ctx, name)
	}
	db.program("psql", "CREATE SCHEMA native;\n"+db.Setup, []string{"SCALE=" + fmt.Sprint(scale)}, "-Xq", "-v", "ON_ERROR_STOP=1")
	return db
}

// copy returns another database with the same contents.
func (db *database) copy(name string) *database {
	copied := *db
	if copied.name = name; db.err == nil {
		copied.err = db.server.CopyDatabase(db.ctx, db.name, name)
	}
	return &copied
}

func (db *database) url() string { return db.server.URL(pgtemp.AppRole, db.name) }

func (db *database) program(name, input string, environment []string, args ...string) string {
	if db.err != nil {
		return ""
	}
	command := db.server.Command(db.ctx, name, append(args, db.url())...)
	command.Stdin, command.Env = strings.NewReader(input), append(command.Environ(), environment...)
	output, err := command.CombinedOutput()
	if err != nil {
		db.err = fmt.Errorf("%s: %w: %s", name, err, output)
	}
	return string(output)
}

// connected runs work in a new connection.
func (db *database) connected(work func(*pgconn.PgConn)) {
	if db.err != nil {
		return
	}
	conn, err := pgconn.Connect(db.ctx, db.url())
	if db.err = err; err == nil {
		defer conn.Close(db.ctx)
		work(conn)
	}
}

// time runs statements in one new connection, as a cron job would, and returns the milliseconds that each took.
func (db *database) time(statements ...string) []float64 {
	took := make([]float64, len(statements))
	db.connected(func(conn *pgconn.PgConn) { took = db.timeIn(conn, statements...) })
	return took
}

func (db *database) timeIn(conn *pgconn.PgConn, statements ...string) []float64 {
	took := make([]float64, len(statements))
	for i := 0; i < len(statements) && db.err == nil; i++ {
		started := time.Now()
		db.err = conn.Exec(db.ctx, statements[i]).Close()
		took[i] = float64(time.Since(started)) / float64(time.Millisecond)
	}
	return took
}

// timeAlone times a statement after the pause.
func (db *database) timeAlone(conn *pgconn.PgConn, statement string) float64 {
	time.Sleep(db.pause)
	return db.timeIn(conn, "SELECT", statement)[1]
}

// timeCold is timeAlone in a new connection.
func (db *database) timeCold(statement string) (took float64) {
	db.connected(func(conn *pgconn.PgConn) { took = db.timeAlone(conn, statement) })
	return took
}

// withDaemon runs work beside a daemon.
func (db *database) withDaemon(work func()) {
	running, stop := context.WithCancel(db.ctx)
	stopped := make(chan error)
	go func() {
		stopped <- daemon.Run(running, daemon.Options{URL: db.url(), Listen: "127.0.0.1:0", Log: slog.New(slog.DiscardHandler)})
	}()
	work()
	stop()
	db.err = errors.Join(db.err, <-stopped)
}

// warm is the median time of a statement in a connection that has run it before.
func (db *database) warm(statement string) float64 {
	return median(db.time(slices.Repeat([]string{statement}, 9)...)[2:])
}

func (db *database) value(query string) string {
	return strings.TrimSpace(db.program("psql", query, nil, "-XqAt", "-v", "ON_ERROR_STOP=1"))
}

var throughput = regexp.MustCompile(`tps = ([\d.]+)`)

// pgbench returns transactions per second.
func (db *database) pgbench(script string, flags ...string) (tps float64) {
	if match := throughput.FindStringSubmatch(db.program("pgbench", script, nil, append(flags, "-n", "-M", "prepared", "-f", "-")...)); match != nil {
		tps, db.err = strconv.ParseFloat(match[1], 64)
	}
	return tps
}

func (db *database) query(table string) string {
	if i := slices.IndexFunc(db.Tables, func(t casefile.Table) bool { return t.Name == table }); i >= 0 {
		return db.Tables[i].Query
	}
	return ""
}

type silent struct{}

func (silent) Step(string)   {}
func (silent) Notice(string) {}

func (db *database) withMqtd(work func(*pg.DB) error) {
	if db.err != nil {
		return
	}
	const connections = 4
	mqtd, err := pg.Connect(db.ctx, db.url(), connections, silent{})
	if db.err = err; err == nil {
		defer mqtd.Close()
		db.err = work(mqtd)
	}
}

func (db *database) create(name, query string, mode casefile.Mode, schedule string) {
	table := config.Table{
		Name: name, Query: query, Schedule: schedule, Realtime: mode == casefile.Realtime,
		Refresh: config.RefreshDeferred, Method: config.MethodAuto, Capture: config.CaptureTrigger,
	}
	switch mode {
	case casefile.Immediate, casefile.Commit:
		table.Refresh = config.Refresh(mode)
	case casefile.Logical:
		table.Capture = config.CaptureLogical
	}
	db.withMqtd(func(mqtd *pg.DB) error {
		_, err := lifecycle.Create(db.ctx, mqtd, table)
		return err
	})
}

// verify fails the benchmark if a table differs from its query: a wrong result has no speed.
func (db *database) verify() {
	db.withMqtd(func(mqtd *pg.DB) error {
		all, err := lifecycle.Open(db.ctx, mqtd)
		for i := 0; i < len(all) && err == nil; i++ {
			var verdict report.Verdict
			if verdict, err = report.Verify(db.ctx, mqtd, all[i]); err == nil && !verdict.Equal {
				err = fmt.Errorf("%s differs from its query", verdict.Name)
			}
		}
		return err
	})
}

func refresh(table string) string { return "SELECT mqtd.refresh('" + table + "')" }

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

func geometricMean(values []float64) float64 {
	sum := 0.0
	for _, value := range values {
		sum += math.Log(value)
	}
	return math.Exp(sum / float64(len(values)))
}

// figure prints a ratio with the digits that it deserves.
func figure(ratio float64) string {
	switch {
	case ratio >= 10:
		return fmt.Sprintf("%.0f", ratio)
	case ratio >= 1:
		return fmt.Sprintf("%.1f", ratio)
	}
	return fmt.Sprintf("%.2f", ratio)
}

func printRow(cells ...string) { fmt.Println("| " + strings.Join(cells, " | ") + " |") }

func printHeader(cells ...string) {
	printRow(cells...)
	fmt.Println(strings.Repeat("|---", len(cells)) + "|")
}
