// Command bench measures mqtd beside PostgreSQL's own refresh and beside bare tables, on a
// throwaway server. Every figure is a ratio of two measurements in one run.
//
//	go run ./bench                    all parts, from the project's root
//	go run ./bench -chart FILE retail some parts, and a chart of the retail figures
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"time"

	"github.com/mqtd/mqtd/internal/pgtemp"
)

// settings are a production server's, as far as they bear on the figures.
var settings = map[string]string{
	"fsync": "on", "shared_buffers": "2GB", "max_wal_size": "16GB", "checkpoint_timeout": "1h", "jit": "off",
}

type bench struct {
	// scale shrinks every workload, for a quick look.
	scale  float64
	chart  string
	steady time.Duration
	rounds int
}

type part struct {
	name string
	run  func(context.Context) error
}

func main() {
	b := &bench{}
	flag.Float64Var(&b.scale, "scale", 1, "a factor on the size of every workload")
	flag.StringVar(&b.chart, "chart", "", "where to write the retail figures as an SVG chart")
	flag.DurationVar(&b.steady, "steady", 10*time.Minute, "how long the steady writes last")
	flag.IntVar(&b.rounds, "rounds", 7, "how many times each write load is run")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := b.run(ctx, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func (b *bench) run(ctx context.Context, names []string) error {
	parts := []part{{"retail", b.retail}, {"tpch", b.tpch}, {"forum", b.forum}, {"advise", b.advise}, {"hard", b.hardCases}, {"writes", b.writes}, {"growth", b.growth}, {"steady", b.steadyWrites}, {"stream", b.stream}, {"citus", b.citus}}
	if b.scale <= 0 || b.rounds < 1 || b.steady < 20*time.Second {
		return errors.New("-scale must be above 0, -rounds at least 1, and -steady at least 20s")
	}
	if _, err := os.Stat(workloads); err != nil {
		return fmt.Errorf("run it from the project's root: %w", err)
	}
	for _, name := range names {
		if !slices.ContainsFunc(parts, func(p part) bool { return p.name == name }) {
			return fmt.Errorf("there is no part %q; there are retail, tpch, forum, advise, hard, writes, growth, steady, stream and citus, and flags come before them", name)
		}
	}
	if err := onServer(ctx, nil, func(server *pgtemp.Server) error {
		db := &database{ctx: ctx, server: server, name: "postgres"}
		fmt.Printf("PostgreSQL %s, %d cores, -scale %g\n", db.value("SHOW server_version"), runtime.NumCPU(), b.scale)
		return db.err
	}); err != nil {
		return err
	}
	for _, p := range parts {
		if len(names) == 0 || slices.Contains(names, p.name) {
			fmt.Printf("\n## %s\n\n", p.name)
			if err := p.run(ctx); err != nil {
				return fmt.Errorf("%s: %w", p.name, err)
			}
		}
	}
	return nil
}

// onServer runs work on a server of its own, so that no part inherits another's dirty buffers.
func onServer(ctx context.Context, more map[string]string, work func(*pgtemp.Server) error) (err error) {
	all := maps.Clone(settings)
	maps.Copy(all, more)
	server, err := pgtemp.Start(ctx, pgtemp.Options{Settings: all})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, server.Stop()) }()
	return work(server)
}
