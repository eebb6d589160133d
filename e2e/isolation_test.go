package e2e

import (
	"testing"

	"github.com/jackc/pgerrcode"

	"github.com/mqtd/mqtd/internal/casefile"
	"github.com/mqtd/mqtd/internal/pgtest"
)

var isolationLevels = []string{"READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"}

// isolationRaces are pairs of writes that touch different rows of the sources, and the same rows of a table.
var isolationRaces = []struct{ name, setup, first, second string }{
	{"opposite sides of a join", "", "INSERT INTO stores VALUES (20, 'new')", "INSERT INTO sales VALUES (0, 20, 5)"},
	{"a row joins one that leaves", "INSERT INTO stores VALUES (21, 'r1')", "INSERT INTO sales VALUES (0, 21, 5)", "DELETE FROM stores WHERE id = 21"},
	{"a fact that joins nothing yet", "", "INSERT INTO sales VALUES (0, 22, 5)", "INSERT INTO stores VALUES (22, 'new')"},
	{"the same group", "INSERT INTO stores VALUES (23, 'same'); INSERT INTO sales VALUES (0, 23, 1)", "INSERT INTO sales VALUES (0, 23, 2)", "INSERT INTO sales VALUES (0, 23, 3)"},
	{"the same new group", "", "INSERT INTO sales VALUES (0, 30, 1)", "INSERT INTO sales VALUES (0, 30, 2)"},
	{"a group's last rows", "INSERT INTO stores VALUES (40, 'last'); INSERT INTO sales VALUES (1, 40, 1), (2, 40, 2)",
		"DELETE FROM sales WHERE (till, store) = (1, 40)", "DELETE FROM sales WHERE (till, store) = (2, 40)"},
	{"duplicates", "INSERT INTO sales VALUES (1, 50, 7), (2, 50, 7), (3, 50, 7)",
		"DELETE FROM sales WHERE (till, store) = (1, 50)", "DELETE FROM sales WHERE (till, store) = (2, 50)"},
}

func TestInterleavings(t *testing.T) {
	t.Parallel()
	for _, mode := range shopInlineModes {
		// One table at a time, or the locks of one would protect the others.
		for name, query := range map[string]string{"totals": shopTotals, "regions": shopRegions, "lines": shopLines, "sums": inlineRegionSums} {
			t.Run(string(mode)+"/"+name, func(t *testing.T) {
				t.Parallel()
				s := shopOpen(t, pgtest.New(t), shopSchema)
				s.create(t, name, query, mode)
				a, b := s.Session(t, ""), s.Session(t, "")
				for _, level := range isolationLevels {
					for _, race := range isolationRaces {
						for _, overlap := range []bool{true, false} {
							t.Log(level, race.name, overlap)
							a.Exec(t, "DELETE FROM sales WHERE store >= 20; DELETE FROM stores WHERE id >= 20;"+race.setup)
							isolationRace(t, a, b, level, race.first, race.second, overlap)
							if wrong := a.Value(t, "SELECT count(*) FROM ((TABLE "+name+" EXCEPT ALL "+query+") UNION ALL ("+query+" EXCEPT ALL TABLE "+name+")) AS _"); wrong != "0" {
								t.Fatalf("%s wrong rows", wrong)
							}
						}
					}
				}
				s.check(t)
			})
		}
	}
}

// isolationRace has b write under a snapshot from before a's commit: while a holds its locks, or afterwards.
func isolationRace(t *testing.T, a, b *pgtest.Session, level, first, second string, overlap bool) {
	t.Helper()
	begin := "BEGIN ISOLATION LEVEL " + level + "; SELECT 1;"
	b.Exec(t, begin)
	// This makes a commit table merge now, and keep its locks.
	a.Exec(t, begin+first+"; SET CONSTRAINTS ALL IMMEDIATE")
	if overlap {
		b.Send(t, second+"; COMMIT")
	}
	a.Send(t, "COMMIT")
	isolationSettle(t, a, level, first)
	if !overlap {
		b.Send(t, second+"; COMMIT")
	}
	isolationSettle(t, b, level, second)
}

// isolationSettle accepts a serialization failure where the level allows one, if a retry then succeeds.
func isolationSettle(t *testing.T, session *pgtest.Session, level, write string) {
	t.Helper()
	if err := session.Wait(); err != nil && level == "READ COMMITTED" {
		t.Fatal(err)
	} else if err != nil {
		shopFails(t, err, pgerrcode.SerializationFailure)
		session.Exec(t, "ROLLBACK")
		session.Exec(t, "BEGIN ISOLATION LEVEL "+level+";"+write+"; COMMIT")
	}
}

func TestWriterOlderThanTheTable(t *testing.T) {
	t.Parallel()
	for _, mode := range casefile.AllModes {
		t.Run(string(mode), func(t *testing.T) {
			t.Parallel()
			s := shopOpen(t, pgtest.New(t), shopSchema)
			var writers []*pgtest.Session
			for _, level := range isolationLevels {
				writers = append(writers, s.Session(t, "BEGIN ISOLATION LEVEL "+level+"; SELECT count(*) FROM sales"))
			}
			s.Exec(t, shopWrites)
			s.createEach(t, "totals", shopTotals, mode)
			s.createEach(t, "regions", shopRegions, mode)
			const write = "INSERT INTO sales (store, amount) VALUES (2, 1000)"
			for i, writer := range writers {
				writer.Send(t, write+"; COMMIT")
				if err := writer.Wait(); err != nil && (mode == casefile.Deferred || mode == casefile.Realtime) {
					t.Fatalf("capture failed a write: %v", err)
				}
				isolationSettle(t, writer, isolationLevels[i], write)
			}
			s.check(t)
			s.expect(t, "SELECT count(*) FROM sales WHERE amount = 1000", "3")
		})
	}
}

func TestSnapshotOlderThanARefreshOrTruncate(t *testing.T) {
	t.Parallel()
	s := shopWithTables(t, pgtest.New(t), shopSchema, casefile.AllModes...)
	const begin = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1"
	for name, since := range map[string]string{
		"write":    shopWrites,
		"refresh":  shopWrites + "SELECT mqtd.refresh(name::regclass, 'complete') FROM mqtd.tables",
		"truncate": "TRUNCATE stores; INSERT INTO stores VALUES (1, 'only')",
		"rewrite":  "ALTER TABLE stores ADD luck float DEFAULT random()",
	} {
		s.branch(t, name, func(t *testing.T, s *shopDB) {
			works := []string{"INSERT INTO sales (store, amount) VALUES (1, 1)"}
			for _, mode := range casefile.AllModes {
				works = append(works, "SELECT mqtd.refresh('regions_"+string(mode)+"', 'complete')")
			}
			var old []*pgtest.Session
			for range works {
				old = append(old, s.Session(t, begin))
			}
			s.Exec(t, since)
			for i, work := range works {
				old[i].Send(t, work+"; COMMIT")
				isolationSettle(t, old[i], "REPEATABLE READ", work)
				s.Mqtd(t, "verify", "table", "--all")
			}
			s.repair(t)
		})
	}
}
