package e2e

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mqtd/mqtd/internal/casefile"
	"github.com/mqtd/mqtd/internal/pgtemp"
	"github.com/mqtd/mqtd/internal/pgtest"
)

func TestHypertableCases(t *testing.T) {
	t.Parallel()
	empty := timescale(t)
	cases, err := casefile.ReadAll(filepath.Join(pgtest.Root(t), "testdata", "hypertables"))
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range cases {
		for _, mode := range c.Modes {
			t.Run(c.Name+"/"+string(mode), func(t *testing.T) {
				t.Parallel()
				(&caseRun{Case: c, mode: mode, db: empty.Copy(t).Warm(t), mendsTriggers: true}).run(t)
			})
		}
	}
}

func TestHypertableSource(t *testing.T) {
	t.Parallel()
	s := shopWithTables(t, timescale(t), hyperShop, casefile.AllModes...)

	s.branch(t, "direct writes", func(t *testing.T, s *shopDB) {
		chunk := s.chunkOf(t, "0")
		s.Exec(t, shopWrites+"INSERT INTO "+chunk+" (day, store, amount) VALUES (1, 1, 8); UPDATE "+chunk+" SET amount = amount + 1")
		s.check(t)
		s.Exec(t, "WITH sold AS (INSERT INTO "+chunk+" (day, store, amount) VALUES (1, 1, 8), (2, 1, 9)) UPDATE stores SET region = 'moved' WHERE id = 1")
		s.check(t)
		writer := s.Session(t, "BEGIN; INSERT INTO "+chunk+" (day, store, amount) VALUES (1, 9, 4)")
		if total := writer.Value(t, "SELECT total FROM totals_immediate WHERE store = 9"); total != "4" {
			t.Fatalf("the writer of a chunk reads a total of %q, want 4", total)
		}
	})

	s.branch(t, "new and compressed", func(t *testing.T, s *shopDB) {
		s.Exec(t, "INSERT INTO sales (day, store, amount) VALUES (40, 1, 1), (55, 2, 2);"+shopWrites)
		s.checkDoubting(t, slept)
		s.Exec(t, "SELECT reorder_chunk('"+s.chunkOf(t, "0")+"', 'sales_day_idx')")
		s.check(t)
		s.Exec(t, compressAll)
		s.checkDoubting(t, compressed)
		s.Exec(t, shopWrites+compressAll)
		s.check(t)
		s.Exec(t, "BEGIN; INSERT INTO sales (store, amount) VALUES (1, 3); SELECT mqtd.refresh('totals_deferred'); COMMIT")
		s.check(t)
	})

	s.branch(t, "the first insert into a compressed chunk", func(t *testing.T, s *shopDB) {
		s.Exec(t, compressAll)
		writer := s.Session(t, "BEGIN; INSERT INTO sales (day, store, amount) VALUES (1, 1, 500)")
		if most := writer.Value(t, "SELECT max(most) FROM regions_immediate"); most != "500" {
			t.Fatalf("the writer reads a maximum of %q, want 500", most)
		}
		writer.Exec(t, "COMMIT")
		s.checkDoubting(t, compressed)
	})

	s.branch(t, "a chunk is created while a recompute is being planned", func(t *testing.T, s *shopDB) {
		s.Exec(t, `
			CREATE FUNCTION gate() RETURNS int LANGUAGE plpgsql IMMUTABLE AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN 0; END'`)
		s.create(t, "gated", "SELECT store, sum(amount) FROM (SELECT * FROM sales OFFSET 0) AS sales GROUP BY store HAVING sum(amount) > gate()", casefile.Deferred)
		gate, refresher := s.Session(t, "SELECT pg_advisory_lock(1)"), s.Session(t, "SELECT")
		if !refresher.Send(t, "SELECT mqtd.refresh('gated', 'complete')") {
			t.Fatal("the refresh did not wait")
		}
		s.Exec(t, "INSERT INTO sales (day, store, amount) VALUES (40, 1, 100)")
		gate.Exec(t, "SELECT pg_advisory_unlock(1)")
		shopFails(t, refresher.Wait(), "40001")
		s.checkRecovers(t)
	})

	s.branch(t, "attached, and then the other side changes", func(t *testing.T, s *shopDB) {
		s.Exec(t, `
			CREATE TABLE loaded (LIKE sales INCLUDING CONSTRAINTS); INSERT INTO loaded (till, day, store, amount) VALUES (0, 40, 20, 5);
			CALL attach_chunk('sales', 'loaded', '{"day": [40, 50]}')`)
		s.compareFresh(t)
		s.Exec(t, "INSERT INTO stores VALUES (20, 'r1')")
		s.Exec(t, shopWrites)
		s.checkDoubting(t, slept)
	})

	s.branch(t, "come and gone within a transaction", func(t *testing.T, s *shopDB) {
		s.Exec(t, "INSERT INTO sales (day, store, amount) VALUES (90, 1, 5), (1, 1, 5); SELECT drop_chunks('sales', newer_than => 90)")
		s.compareFreshAndMerged(t)
		s.checkRecovers(t)
	})

	s.branch(t, "truncated before it has a trigger", func(t *testing.T, s *shopDB) {
		s.Exec(t, "INSERT INTO sales (day, store, amount) VALUES (40, 1, 1)")
		s.Exec(t, "SELECT mqtd.refresh_all()")
		s.Exec(t, "TRUNCATE "+s.chunkOf(t, "40"))
		s.expect(t, "SELECT name FROM mqtd.tables WHERE state = 'fresh'", "")
		s.compareFresh(t)
		s.checkRecovers(t)
	})

	s.branch(t, "watched while the newest chunk is being written", func(t *testing.T, s *shopDB) {
		s.Exec(t, "INSERT INTO sales (day, store, amount) VALUES (40, 1, 1), (50, 1, 1)")
		writer := s.Session(t, "BEGIN; LOCK ONLY sales, "+s.chunkOf(t, "50")+" IN ROW EXCLUSIVE MODE")
		s.Mqtd(t, "refresh", "table", "--all")
		writer.Exec(t, "COMMIT")
		s.Exec(t, "SELECT compress_chunk('"+s.chunkOf(t, "40")+"')")
		s.checkDoubting(t, slept+"|"+compressed)
	})

	for name, c := range map[string]struct{ change, cause string }{
		"dropped":      {"SELECT drop_chunks('sales', older_than => 10)", "was dropped"},
		"triggers off": {"ALTER TABLE sales DISABLE TRIGGER USER; DELETE FROM sales WHERE store = 1; ALTER TABLE sales ENABLE TRIGGER USER", "capture triggers"},
	} {
		s.branch(t, name, func(t *testing.T, s *shopDB) {
			s.Exec(t, compressAll)
			s.Exec(t, shopWrites+"SELECT mqtd.refresh_all()")
			s.Exec(t, shopWrites)
			s.Exec(t, c.change)
			s.checkGap(t, c.cause)
			s.compareFresh(t)
			s.checkRecoversWithNewChunk(t)
		})
	}

	for name, changes := range map[string][]string{
		"decompressed":                   {compressAll + "SELECT mqtd.refresh_all()", "SELECT decompress_chunk('{chunk}')"},
		"truncated and decompressed":     {compressAll, "TRUNCATE {chunk}", "SELECT decompress_chunk('{chunk}')"},
		"truncated and compressed again": {compressAll, "TRUNCATE {chunk}", "SELECT decompress_chunk('{chunk}')", compressAll},
		"truncated and recompressed":     {compressAll, "TRUNCATE {chunk}", "SELECT compress_chunk('{chunk}', recompress => true)"},
		"truncated in place":             {compressAll + "SELECT mqtd.refresh_all(); TRUNCATE {chunk}"},
	} {
		s.branch(t, name, func(t *testing.T, s *shopDB) {
			s.create(t, "daily", "SELECT day, sum(amount) FROM sales GROUP BY day", casefile.Deferred)
			chunk := s.chunkOf(t, "0")
			for _, change := range changes {
				s.Exec(t, strings.ReplaceAll(change, "{chunk}", chunk))
			}
			s.Mqtd(t, "refresh", "table", "daily", "--incremental")
			s.expect(t, "SELECT method FROM mqtd.refreshes WHERE name = 'daily' ORDER BY started_at DESC LIMIT 1", "mixed")
			s.checkDoubting(t, compressed)
		})
	}

	s.branch(t, "replica mode names a new chunk", func(t *testing.T, s *shopDB) {
		for _, lower := range []string{"realtime", "commit"} {
			s.Mqtd(t, shopCreation("over_"+lower, "SELECT sum(total) FROM totals_"+lower, casefile.Realtime)...)
			s.judge(t, "over_"+lower, "SELECT sum(amount)::numeric FROM sales", casefile.Realtime)
		}
		s.Exec(t, "INSERT INTO sales (day, store, amount) VALUES (40, 1, 1), (41, 2, 2); SELECT mqtd.refresh_all()")
		chunk, admin := s.chunkOf(t, "40"), s.AsRole(pgtemp.Superuser)
		admin.Exec(t, "SET session_replication_role = replica; UPDATE "+chunk+" SET amount = 70")
		s.compareFresh(t)
		s.expect(t, "SELECT name FROM mqtd.tables WHERE state = 'fresh' AND name !~ '^over'", "")
		s.Exec(t, "SELECT mqtd.refresh_all()")
		s.compare(t, casefile.AllModes...)
		admin.Exec(t, "SET session_replication_role = replica; DELETE FROM "+chunk+" WHERE store = 1")
		s.Exec(t, shopWrites)
		s.compareFresh(t)
		s.repair(t)
		admin.Exec(t, "SET session_replication_role = replica; DELETE FROM "+chunk)
		s.check(t)
	})

	s.branch(t, "written after it is detached", func(t *testing.T, s *shopDB) {
		chunk := s.chunkOf(t, "0")
		s.Exec(t, "CALL detach_chunk('"+chunk+"'); ALTER TABLE "+chunk+" DROP amount")
		s.Exec(t, "INSERT INTO "+chunk+" (day, store) VALUES (1, 1)")
		s.checkGap(t, "was detached")
		s.compareFresh(t)
		s.checkRecoversWithNewChunk(t)
		s.expect(t, "SELECT tgname FROM pg_trigger WHERE tgrelid = '"+chunk+"'::regclass", "")
	})

	s.branch(t, "replica mode", func(t *testing.T, s *shopDB) {
		const write = "SET session_replication_role = replica; INSERT INTO sales (day, store, amount) VALUES (40, 1, 6), (1, 2, 3)"
		s.Exec(t, "INSERT INTO sales (day, store, amount) VALUES (40, 1, 1); SELECT mqtd.refresh_all()")
		s.AsRole(pgtemp.Superuser).Exec(t, write)
		s.compareFresh(t)
		s.repair(t)
		s.AsRole(pgtemp.Superuser).Exec(t, write)
		s.check(t)
	})

	s.branch(t, "a subscription writes a new chunk", func(t *testing.T, s *shopDB) {
		s.Exec(t, "INSERT INTO sales (day, store, amount) VALUES (40, 1, 1); SELECT mqtd.refresh_all()")
		chunk, publisher, admin := s.chunkOf(t, "40"), pgtest.NewOn(t, s.Server).AsRole(pgtemp.Superuser), s.AsRole(pgtemp.Superuser)
		publisher.Exec(t, "CREATE SCHEMA _timescaledb_internal; CREATE TABLE "+chunk+" AS SELECT 41 AS day, 2 AS store, 9 AS amount; CREATE PUBLICATION chunk FOR TABLE "+chunk)
		// A slot waits for every open transaction, and a subscription cannot create one on its own server.
		publisher.Exec(t, "SELECT pg_create_logical_replication_slot('chunk', 'pgoutput')")
		admin.Exec(t, "CREATE SUBSCRIPTION chunk CONNECTION '"+publisher.URL+"' PUBLICATION chunk WITH (create_slot = false)")
		defer admin.Exec(t, "DROP SUBSCRIPTION chunk")
		s.WaitUntil(t, "EXISTS (SELECT FROM sales WHERE day = 41)")
		s.compareFresh(t)
		s.repair(t)
	})

	s.branch(t, "renamed, altered and dropped", func(t *testing.T, s *shopDB) {
		s.Exec(t, compressAll+"ALTER TABLE sales RENAME amount TO cents; ALTER TABLE sales ADD extra int; ALTER TABLE sales RENAME TO sold")
		s.Exec(t, "INSERT INTO sold (day, store, cents) VALUES (1, 1, 3), (40, 2, 4); UPDATE sold SET cents = cents + 1")
		s.checkDoubting(t, slept+"|"+compressed)
		s.Exec(t, "ALTER TABLE sold RENAME cents TO amount; ALTER TABLE sold RENAME TO sales")
		s.Mqtd(t, "alter", "table", "totals_commit", "--refresh", "immediate")
		s.Exec(t, "SELECT mqtd.drop_table('regions_commit')")
		s.tables = slices.DeleteFunc(s.tables, func(table shopTable) bool { return table.name == "regions_commit" })
		s.Exec(t, shopWrites+"INSERT INTO sales (day, store, amount) VALUES (50, 1, 1)")
		s.checkDoubting(t, slept)
		s.checkNoLeftovers(t)
		s.Exec(t, "DROP TABLE sales CASCADE")
	})

	s.branch(t, "a writer that owns nothing creates a chunk", func(t *testing.T, s *shopDB) {
		s.AsRole(pgtemp.Superuser).Exec(t, "CREATE ROLE clerk LOGIN; GRANT INSERT ON sales TO clerk")
		s.AsRole("clerk").Exec(t, "INSERT INTO sales (day, store, amount) VALUES (40, 1, 6)")
		s.checkDoubting(t, slept)
	})

	// Under the older snapshot, TimescaleDB itself shows rows that did not exist then, or none.
	for name, c := range map[string]struct{ before, after string }{
		"decompressed": {compressAll, "SELECT decompress_chunk(chunk) FROM show_chunks('sales') AS chunk"},
		"recompressed": {compressAll + "INSERT INTO sales (store, amount) VALUES (1, 100)", compressAll},
		"compressed":   {"SELECT", "INSERT INTO sales (day, store, amount) VALUES (40, 1, 100); SELECT compress_chunk(show_chunks('sales', newer_than => 40))"},
	} {
		s.branch(t, "a snapshot from before it was "+name, func(t *testing.T, s *shopDB) {
			s.Mqtd(t, "drop", "table", "regions_immediate")
			s.Exec(t, c.before)
			s.Exec(t, "SELECT mqtd.refresh_all(); UPDATE stores SET region = 'moved' WHERE id = 1")
			reader, refresher := s.Session(t, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT"), s.Session(t, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")
			s.Exec(t, c.after)
			reader.Start(t, "TABLE regions_realtime")
			shopFails(t, reader.Wait(), "40001")
			refresher.Start(t, "SELECT mqtd.refresh('regions_deferred')")
			shopFails(t, refresher.Wait(), "40001")
		})
	}

	s.branch(t, "under load", func(t *testing.T, s *shopDB) {
		s.Exec(t, "ALTER TABLE sales ALTER day SET DEFAULT 30 + nextval('days') / 4")
		// Writers of an immediate table deadlock, as over any source. Each time, all would stand still for a second.
		s.AsRole(pgtemp.Superuser).Exec(t, "ALTER DATABASE "+s.Name+" SET deadlock_timeout = '20ms'")
		load := shopStartLoad(t, s.DB, shopReadCommitted(3)...)
		for _, chore := range []string{"SELECT", "SELECT compress_chunk(show_chunks('sales', older_than => 20))", "SELECT drop_chunks('sales', older_than => 10)"} {
			load.await(t, 10)
			// A weaker lock would let in a writer of stores, which reads the chunks, and would then deadlock with their drop.
			s.Exec(t, "LOCK sales;"+chore)
			load.await(t, 10)
			s.Mqtd(t, "refresh", "table", "--all")
		}
		load.stop(t, "40P01")
		s.compareFreshAndMerged(t)
		s.checkRecoversWithNewChunk(t)
	})

	s.branch(t, "dumped and restored", func(t *testing.T, s *shopDB) {
		s.Exec(t, compressAll+shopWrites+"INSERT INTO sales (day, store, amount) VALUES (40, 1, 1)")
		// It warns of the extension's own catalog.
		dump, err := s.Server.Command(t.Context(), "pg_dump", s.AsRole(pgtemp.Superuser).URL).Output()
		if err != nil {
			t.Fatal(err)
		}
		restored := s.at(pgtest.NewOn(t, s.Server))
		restored.AsRole(pgtemp.Superuser).Script(t, "CREATE EXTENSION timescaledb; SELECT timescaledb_pre_restore();\n"+string(dump)+"SELECT public.timescaledb_post_restore()")
		restored.compareFresh(t)
		restored.checkRecovers(t)
	})

	s.branch(t, "uninstalled", func(t *testing.T, s *shopDB) {
		s.Exec(t, "DROP SCHEMA oracle CASCADE")
		s.Mqtd(t, "uninstall")
		s.expect(t, "SELECT tgname FROM pg_trigger WHERE tgname ~ '^mqtd'", "")
		s.Exec(t, shopWrites)
	})
}

func TestTableBecomesHypertable(t *testing.T) {
	t.Parallel()
	s := shopWithTables(t, timescale(t), datedShop+shopStores, casefile.AllModes...)

	s.branch(t, "with its rows", func(t *testing.T, s *shopDB) {
		s.Exec(t, shopWrites+chunkShop)
		s.Exec(t, shopWrites)
		s.compareFresh(t)
		s.repair(t)
		s.Exec(t, compressing+compressAll+shopWrites)
		s.checkDoubting(t, compressed)
		s.Exec(t, "SELECT drop_chunks('sales', older_than => 10)")
		s.compareFresh(t)
		s.checkRecoversWithNewChunk(t)
	})

	s.branch(t, "under an inserts-only table", func(t *testing.T, s *shopDB) {
		s.Mqtd(t, "create", "table", "ever", "--inserts-only", "--as", shopTotals)
		s.Mqtd(t, "create", "table", "ever_now", "--inserts-only", "--refresh", "immediate", "--as", shopTotals)
		s.Exec(t, chunkShop)
		s.Mqtd(t, "refresh", "table", "--all")
		s.Exec(t, compressing+compressAll+"INSERT INTO sales (day, store, amount) VALUES (1, 1, 3), (40, 2, 4); CREATE TABLE final AS "+shopTotals)
		s.Exec(t, "DELETE FROM sales WHERE store = 1")
		s.Mqtd(t, "refresh", "table", "--all")
		s.AssertEqual(t, "ever", "TABLE final")
		s.AssertEqual(t, "ever_now", "TABLE final")
		shopMentions(t, s.Mqtd(t, "history", "ever"), "inserts may have been missed", "hypertable")
	})

	s.branch(t, "under a feed", func(t *testing.T, s *shopDB) {
		s.Exec(t, "CREATE TABLE seen AS "+shopLines)
		s.Mqtd(t, "create", "feed", "lines", "--to", "seen", "--as", shopLines)
		s.Exec(t, "INSERT INTO sales (store, amount) VALUES (1, 3)")
		s.Exec(t, chunkShop)
		writes := "INSERT INTO sales (day, store, amount) VALUES (1, 1, 3), (40, 2, 4); INSERT INTO " + s.chunkOf(t, "0") + " (day, store, amount) VALUES (1, 2, 5)"
		s.AsRole(pgtemp.Superuser).Exec(t, "CREATE ROLE teller LOGIN; GRANT INSERT ON sales TO teller")
		s.AsRole("teller").Exec(t, writes)
		s.AssertEqual(t, "seen", shopLines)
		s.expect(t, "SELECT state FROM mqtd.feeds", "fresh")

		// This gives it the triggers that it would have got on a server without TimescaleDB.
		s.Exec(t, s.Value(t, `
			SELECT string_agg(regexp_replace(replace(pg_get_triggerdef(oid), 'CREATE', 'CREATE OR REPLACE'), 'mqtd_internal.inserts_go_to_chunks[^)]*.', 'false'), ';')
			FROM pg_trigger WHERE tgrelid = 'sales'::regclass AND tgname ~ 'feed'`))
		s.expect(t, "SELECT state FROM mqtd.feeds", "broken")
		s.Mqtd(t, "alter", "feed", "lines", "--on-error", "fail")
		s.Exec(t, writes)
		s.AssertEqual(t, "seen", shopLines)
		s.expect(t, "SELECT state FROM mqtd.feeds", "fresh")
	})

	s.branch(t, "empty", func(t *testing.T, s *shopDB) {
		s.Exec(t, "DELETE FROM sales")
		s.Mqtd(t, "refresh", "table", "--all", "--complete")
		s.Exec(t, "SELECT create_hypertable('sales', by_range('day', 10))")
		s.checkGap(t, "has become a hypertable")
		s.repair(t)
		s.Exec(t, compressing+shopWrites)
		s.checkDoubting(t, slept)
	})

	for _, mode := range []casefile.Mode{casefile.Deferred, casefile.Immediate, casefile.Commit} {
		s.branch(t, "an MQT itself/"+string(mode), func(t *testing.T, s *shopDB) {
			const cause, sale = "has become a hypertable", "INSERT INTO sales (day, store, amount) VALUES (1, 1, 500), (11, 1, 600)"
			s.Mqtd(t, shopCreation("large", "SELECT day, sum(amount) FROM sales WHERE amount > 100 GROUP BY day", mode)...)
			s.Exec(t, "SELECT create_hypertable('large', by_range('day', 10))")
			shopMentions(t, s.Value(t, "SELECT detail FROM mqtd.tables WHERE name = 'large'"), cause)
			if mode == casefile.Deferred {
				s.Exec(t, sale)
			} else {
				shopFails(t, s.Try(sale), "0A000", cause)
			}
			s.refused(t, []string{"refresh", "table", "large"}, cause, "drop it")
			s.Mqtd(t, "drop", "table", "large")
			s.Exec(t, sale)
			s.check(t)
		})
	}
}

func TestHypertableOptions(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, timescale(t), datedShop+chunkShop)

	s.branch(t, "logical capture keeps its triggers", func(t *testing.T, s *shopDB) {
		shopMentions(t, s.Mqtd(t, shopCreation("totals", shopTotals, casefile.Logical)...), "keeps its triggers", "hypertable")
		s.judge(t, "totals", shopTotals, casefile.Deferred)
		s.Exec(t, compressing+shopStores+shopWrites)
		s.check(t)
	})

	s.branch(t, "created in SQL", func(t *testing.T, s *shopDB) {
		s.Mqtd(t, "install")
		s.createEachFromSQL(t, "totals", shopTotals)
		s.Exec(t, compressing+shopStores+compressAll)
		s.Exec(t, "SELECT drop_chunks('sales', older_than => 10)")
		s.compareFresh(t)
		s.checkRecoversWithNewChunk(t)
	})

	s.branch(t, "inserts only, and a feed", func(t *testing.T, s *shopDB) {
		s.Exec(t, shopStores+"CREATE TABLE seen AS "+shopLines)
		s.Mqtd(t, "create", "table", "totals", "--inserts-only", "--as", shopTotals)
		s.Mqtd(t, "create", "table", "totals_now", "--inserts-only", "--refresh", "immediate", "--as", shopTotals)
		s.Mqtd(t, "create", "feed", "lines", "--to", "seen", "--as", shopLines)
		s.Exec(t, compressing+compressAll+shopWrites+"INSERT INTO sales (day, store, amount) VALUES (40, 1, 1)")
		s.Exec(t, "INSERT INTO "+s.chunkOf(t, "40")+" (day, store, amount) VALUES (41, 2, 2); SELECT drop_chunks('sales', older_than => 50)")
		s.Mqtd(t, "refresh", "table", "totals")
		s.expect(t, "SELECT count(*) FROM seen", "25")
		for _, table := range []string{"totals", "totals_now"} {
			s.AssertEqual(t, table, "SELECT store, count(*) AS n, sum(amount) AS total FROM seen GROUP BY store")
		}
	})

	s.branch(t, "inserts only, in replica mode", func(t *testing.T, s *shopDB) {
		s.Mqtd(t, "create", "table", "totals", "--inserts-only", "--as", shopTotals)
		s.Mqtd(t, "create", "table", "totals_now", "--inserts-only", "--refresh", "immediate", "--as", shopTotals)
		const doubters = "SELECT string_agg(DISTINCT name, ' ') FROM mqtd.refreshes WHERE reason ~ 'inserts may have been missed'"
		s.Exec(t, compressing+compressAll)
		s.Mqtd(t, "refresh", "table", "--all")
		s.expect(t, doubters, "")
		s.AsRole(pgtemp.Superuser).Exec(t, "SET session_replication_role = replica; INSERT INTO sales (day, store, amount) VALUES (40, 1, 6)")
		s.Mqtd(t, "refresh", "table", "--all")
		s.expect(t, doubters, "totals totals_now")
		s.Exec(t, "DELETE FROM mqtd_internal.runs; INSERT INTO sales (day, store, amount) VALUES (41, 1, 6)")
		s.Mqtd(t, "refresh", "table", "--all")
		s.expect(t, doubters, "")
	})

	s.branch(t, "advised indexes", func(t *testing.T, s *shopDB) {
		s.Exec(t, shopStores)
		s.refused(t, []string{"create", "table", "regions", "--create-indexes", "--as", shopRegions}, "works", "CREATE INDEX", "transaction_per_chunk")
		s.AssertEqual(t, "regions", shopRegions)
	})

	const byChunk = `CREATE INDEX ON "public"."sales" ("store") WITH (timescaledb.transaction_per_chunk)`
	s.branch(t, "advised indexes, built by hand", func(t *testing.T, s *shopDB) {
		s.Exec(t, shopStores+compressing+compressAll+"CREATE INDEX ON stores (region); CREATE MATERIALIZED VIEW native AS "+shopRegions)
		for _, command := range [][]string{{"create", "table", "regions", "--as", shopRegions}, {"adopt", "native"}, {"explain", "table", "regions"}} {
			output := s.Mqtd(t, command...)
			if shopMentions(t, output, "yourself", byChunk); strings.Contains(output, "--create-indexes") {
				t.Errorf("%s offers the flag:\n%s", command[0], output)
			}
		}
		s.Exec(t, byChunk)
		shopMentions(t, s.Mqtd(t, "alter", "table", "regions", "--create-indexes"), "lack no index")
	})

	s.branch(t, "advised indexes, on plain tables too", func(t *testing.T, s *shopDB) {
		s.Exec(t, `
			CREATE TABLE clerks (store int); CREATE TABLE shelves (store int);
			CREATE MATERIALIZED VIEW staffed AS SELECT amount FROM sales JOIN clerks USING (store);
			CREATE MATERIALIZED VIEW stocked AS SELECT amount FROM shelves JOIN sales USING (store)`)
		shopMentions(t, s.Mqtd(t, "adopt", "--all", "--dry-run"), "--create-indexes", `"clerks"`, "yourself", byChunk)
		s.refused(t, []string{"adopt", "--all", "--create-indexes"}, "works", "yourself", byChunk)
		s.expect(t, "SELECT tablename FROM pg_indexes WHERE schemaname = 'public' AND indexdef LIKE '%(store)' ORDER BY 1", "clerks\nshelves")
	})

	s.branch(t, "refused", func(t *testing.T, s *shopDB) {
		s.Exec(t, shopStores)
		s.refused(t, shopCreation("part", "SELECT count(*) FROM "+s.chunkOf(t, "0"), casefile.Deferred), "a chunk", "hypertable")
		s.AsRole(pgtemp.Superuser).Exec(t, "CREATE ROLE keeper ROLE app; ALTER TABLE sales OWNER TO keeper")
		s.refused(t, shopCreation("totals", shopTotals, casefile.Deferred), "hypertable", "keeper")
	})
}
