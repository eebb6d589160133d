package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/mqtd/mqtd/internal/casefile"
	"github.com/mqtd/mqtd/internal/pgtemp"
)

const bulk = `INSERT INTO sales (store, product, buyer, amount, at, note) SELECT store, product, buyer, amount, at, note FROM sales WHERE id <= `

func updateOne(sales int) string {
	return fmt.Sprintf("\\set id random(1, %d)\nUPDATE sales SET amount = amount + 1 WHERE id = :id;", sales)
}

// peer is the mode in which pg_ivm keeps the tables.
const peer casefile.Mode = "pg_ivm"

type writeCase struct {
	mode   casefile.Mode
	tables string
	// copies is how many there are of each table, and schedule when a daemon refreshes them, if one does.
	copies   int
	schedule string
}

// writes measures the share of its throughput that a table keeps, against a bare copy.
func (b *bench) writes(ctx context.Context) error {
	cases := []writeCase{
		{casefile.Logical, "rollup", 1, ""}, {casefile.Deferred, "rollup", 1, ""},
		{casefile.Deferred, "rollup star wide daily_people buyer_cards latest", 1, ""}, {casefile.Deferred, "rollup", 50, ""}, {casefile.Deferred, "rollup", 1, "every 1s"},
		{casefile.Immediate, "rollup", 1, ""}, {casefile.Commit, "rollup", 1, ""}, {casefile.Immediate, "star", 1, ""},
	}
	if hasPeer() {
		cases = append(cases, writeCase{peer, "rollup", 1, ""}, writeCase{peer, "star", 1, ""})
	}
	printHeader("Share of bare throughput", "Tables", "1 client", "8 clients", "Bulk")
	for _, c := range cases {
		more := map[casefile.Mode]map[string]string{casefile.Logical: {"wal_level": "logical"}, peer: {"shared_preload_libraries": "pg_ivm"}}
		if err := onServer(ctx, more[c.mode], func(server *pgtemp.Server) error { return b.writeShares(ctx, server, c) }); err != nil {
			return err
		}
	}
	return nil
}

func hasPeer() bool {
	bin, err := pgtemp.FindBin()
	if err != nil {
		return false
	}
	for _, pattern := range []string{"../lib/pg_ivm.*", "../lib/postgresql/pg_ivm.*"} {
		if found, _ := filepath.Glob(filepath.Join(bin, pattern)); len(found) > 0 { // The patterns are valid.
			return true
		}
	}
	fmt.Fprintln(os.Stderr, "bench: this server has no pg_ivm, so it is left out")
	return false
}

func (b *bench) writeShares(ctx context.Context, server *pgtemp.Server, c writeCase) error {
	sales := int(200_000 * b.scale)
	bare := load(ctx, server, "bare", workloadFile("retail"), 0.2*b.scale)
	db := bare.copy("summarised")
	for table := range strings.FieldsSeq(c.tables) {
		if c.mode == peer {
			db.value(`\connect - ` + pgtemp.Superuser + "\nCREATE EXTENSION pg_ivm; GRANT ALL ON SCHEMA pgivm TO " + pgtemp.AppRole)
			db.time("SELECT pgivm.create_immv('" + table + "', $query$" + db.query(table) + "$query$)")
		} else {
			for n := range c.copies {
				db.create(table+strconv.Itoa(n), db.query(table), c.mode, c.schedule)
			}
		}
	}
	cells := []string{string(c.mode), c.tables}
	if c.copies > 1 {
		cells[1] = fmt.Sprintf("%d of %s", c.copies, c.tables)
	}
	measure := func() { cells = append(cells, b.shares(bare, db, sales)...) }
	if c.schedule == "" {
		measure()
	} else {
		cells[1] += ", refreshed " + c.schedule
		db.withDaemon(measure)
	}
	// The copies are alike, so the first stands for all.
	for n := 1; n < c.copies; n++ {
		db.time("DROP TABLE " + c.tables + strconv.Itoa(n) + " CASCADE")
	}
	db.verify()
	if err := cmp.Or(bare.err, db.err); err != nil {
		return err
	}
	printRow(cells...)
	return nil
}

// shares gives that of each load.
func (b *bench) shares(bare, db *database, sales int) (cells []string) {
	for _, speed := range []func(*database) float64{
		func(db *database) float64 { return db.pgbench(updateOne(sales), "-c", "1", "-T", "1") },
		func(db *database) float64 { return db.pgbench(updateOne(sales), "-c", "8", "-T", "1") },
		func(db *database) float64 { return 1 / db.time(bulk + fmt.Sprint(sales/2))[0] },
	} {
		var shares []float64
		// The two take turns to go first, so that neither always runs in the other's wake.
		for round := range b.rounds {
			if round%2 == 0 {
				shares = append(shares, speed(db)/speed(bare))
			} else {
				shares = append(shares, 1/speed(bare)*speed(db))
			}
		}
		cells = append(cells, figure(median(shares)))
	}
	return cells
}
