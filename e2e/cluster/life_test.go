package cluster

import (
	"fmt"
	"testing"

	"github.com/mqtd/mqtd/internal/pgtemp"
	"github.com/mqtd/mqtd/internal/pgtest"
)

func TestLocalTablesWorkAsEver(t *testing.T) {
	t.Parallel()
	s := newShop(t, 2)
	s.Exec(t, "CREATE TABLE notes (kind int, size int); INSERT INTO notes VALUES (1, 1)")
	s.Script(t, s.Mqtd(t, "install", "--sql"))
	const query = "SELECT kind, sum(size) FROM notes GROUP BY 1"
	s.create(t, "deferred", query)
	s.create(t, "immediate", query, "--refresh", "immediate")
	s.Exec(t, "SELECT mqtd.create_table('from_sql', $$"+query+"$$); SELECT mqtd.subscribe('deferred', 'cache')")
	s.queries["from_sql"] = query
	s.Exec(t, "INSERT INTO notes VALUES (1, 2), (2, 3)")
	s.AssertEqual(t, "immediate", query)
	s.refresh(t, "incremental", "complete")
	s.expect(t, "SELECT count(*) FROM mqtd.changes('cache')", "2")
	s.Mqtd(t, "alter", "table", "deferred", "--as", query+" HAVING count(*) > 0")
	s.expect(t, "SELECT identity FROM pg_dist_object, pg_identify_object(classid, objid, 0) WHERE identity LIKE '%mqtd%'", "")
	s.Mqtd(t, "uninstall")
	s.expectNothingLeft(t)
}

func TestWhatTheShardsCannotFollow(t *testing.T) {
	t.Parallel()
	s := newShop(t, 2)
	s.Script(t, `
		CREATE TABLE local AS SELECT 1 AS store;
		CREATE TABLE visits (store int, day int) PARTITION BY RANGE (day);
		CREATE TABLE all_visits PARTITION OF visits DEFAULT;
		CREATE TABLE apart (id int);
		SELECT create_distributed_table('visits', 'store'), create_distributed_table('apart', 'id', colocate_with => 'none');
		INSERT INTO apart VALUES (1)`)
	for name, c := range map[string]struct{ query, reason string }{
		"with_local":  {"SELECT count(*) FROM sales JOIN local USING (store)", "only the coordinator has"},
		"partitioned": {"SELECT store, count(*) FROM visits GROUP BY 1", "partitioned"},
		"referenced":  {"SELECT region, count(*) FROM stores GROUP BY 1", "no distributed table"},
		"uncolocated": {"SELECT buyer FROM sales UNION SELECT id FROM apart", "not colocated"},
		"across":      {"SELECT count(*) FROM sales WHERE amount > (SELECT avg(id) FROM buyers)", "other than by their distribution columns"},
	} {
		mentions(t, s.create(t, name, c.query), c.reason)
	}
	s.Exec(t, "SELECT mqtd.create_table('from_sql', $$"+byBuyer+"$$)")
	s.write(t)
	s.Exec(t, "SELECT mqtd.refresh('from_sql'); INSERT INTO visits VALUES (1, 1)")
	s.AssertEqual(t, "from_sql", byBuyer)
	s.Exec(t, "SELECT mqtd.drop_table('from_sql')")
	s.expectState(t, "untracked")
	s.refresh(t, "complete")

	// The workers run a query under the table's time zone, whether or not they maintain it.
	const daily = "SELECT date_trunc('day', at) AS day, count(*) FROM sales GROUP BY 1"
	for _, method := range []string{"auto", "complete"} {
		s.create(t, "in_"+method, daily, "--timezone", "Asia/Tokyo", "--method", method)
		s.AssertEqual(t, "in_"+method, "SELECT date_trunc('day', at, 'Asia/Tokyo') AS day, count(*) FROM sales GROUP BY 1")
		s.Mqtd(t, "verify", "table", "in_"+method)
	}

	for _, flag := range []string{"--refresh=immediate", "--refresh=commit", "--realtime", "--inserts-only"} {
		s.refuses(t, "Citus", "create", "table", "refused", flag, "--as", "SELECT buyer, count(*) FROM sales GROUP BY 1")
	}
	s.fails(t, "Citus", "SELECT mqtd.create_table('refused', $$"+byBuyer+"$$, refresh => 'immediate')")
	s.refuses(t, "Citus", "create", "feed", "refused", "--to", "local", "--as", "SELECT store FROM sales")
	s.create(t, "by_buyer", byBuyer)
	s.fails(t, "distributed", "SELECT mqtd.subscribe('by_buyer', 'cache')")
	s.fails(t, "cannot change", "DELETE FROM by_buyer")
}

func TestDistributingASource(t *testing.T) {
	t.Parallel()
	s := newShop(t, 2)
	s.Script(t, "SET client_min_messages = error; SELECT undistribute_table('sales'), undistribute_table('stores')")
	s.createBoth(t)
	s.Exec(t, "SELECT mqtd.drop_triggers('sales'); SELECT create_distributed_table('sales', 'buyer', colocate_with => 'buyers')")
	s.write(t)
	s.expectState(t, "gap")
	s.refresh(t, "complete")
	s.expectState(t, "untracked")

	s.Exec(t, "SELECT create_reference_table('stores')")
	s.refresh(t, "complete")
	s.write(t)
	s.expectState(t, "pending")
	s.refresh(t, "incremental")
	s.expectState(t, "fresh")

	for _, change := range []string{
		"alter_distributed_table('sales', shard_count => 2, cascade_to_colocated => true)",
		"alter_distributed_table('sales', shard_count => 3, cascade_to_colocated => false)",
		"undistribute_table('sales'), undistribute_table('stores')",
	} {
		t.Log(change)
		// Each shard gets a connection of its own, as under load.
		s.Exec(t, "SET citus.enable_unsafe_triggers = on; SET citus.force_max_query_parallelization = on; SELECT "+change)
		s.write(t)
		s.expect(t, "SELECT count(*) FROM mqtd.tables WHERE state = 'fresh'", "0")
		s.refresh(t, "complete")
		s.write(t)
		s.refresh(t, "incremental")
	}
}

func TestShardsComeAndGo(t *testing.T) {
	t.Parallel()
	s := newShop(t, 1)
	s.createBoth(t)
	// A column with no equality must not keep a shard from moving.
	s.create(t, "by_details", "SELECT details ->> 'n' AS n, count(*) FROM sales GROUP BY 1")
	mends := func(what, sql string) {
		t.Helper()
		t.Log(what)
		s.write(t)
		s.Admin().Script(t, sql)
		s.write(t)
		s.expectState(t, "gap")
		s.refresh(t, "mixed", "complete")
		s.write(t)
		s.refresh(t, "incremental")
		s.expectState(t, "fresh")
	}
	if err := s.Servers.AddWorker(t.Context(), s.Name, 1); err != nil {
		t.Fatal(err)
	}
	mends("rebalancing", "SELECT rebalance_table_shards(shard_transfer_mode => 'block_writes')")
	mends("splitting", "SELECT isolate_tenant_to_new_shard('sales', 5, 'CASCADE', 'block_writes')")
	mends("truncating", "TRUNCATE sales")
	mends("writing unseen", "SET citus.enable_unsafe_triggers = on;\nALTER TABLE sales DISABLE TRIGGER ALL; DELETE FROM sales WHERE id < 9; ALTER TABLE sales ENABLE TRIGGER ALL")

	s.write(t)
	worker := s.Servers.Workers[1]
	if err := worker.Halt(); err != nil {
		t.Fatal(err)
	}
	s.expectState(t, "gap")
	s.refuses(t, fmt.Sprint(worker.Port()), "refresh", "table", "by_region")
	if err := worker.Resume(t.Context()); err != nil {
		t.Fatal(err)
	}
	s.refresh(t, "incremental")
}

func TestChangingTheSources(t *testing.T) {
	t.Parallel()
	s := newShop(t, 2)
	s.createBoth(t)
	s.Exec(t, "ALTER TABLE sales ADD COLUMN note text DEFAULT 'none'")
	s.write(t)
	s.refresh(t, "incremental")

	// Another role writes, and a refresh sees its own transaction's writes.
	s.Admin().Exec(t, "CREATE ROLE clerk LOGIN; GRANT ALL ON sales, stores TO clerk")
	s.AsRole("clerk").Exec(t, "UPDATE sales SET amount = 0 WHERE id = 3; DELETE FROM stores WHERE id = 9")
	session := s.Session(t, "BEGIN")
	for _, region := range []string{"north", "south"} {
		session.Exec(t, "UPDATE stores SET region = '"+region+"' WHERE id = 2; SELECT mqtd.refresh('by_region'); SELECT mqtd.refresh('by_buyer')")
		if got := session.Value(t, "SELECT n FROM by_region WHERE region = '"+region+"'"); got != s.Value(t, "SELECT count(*) FROM sales WHERE store = 2") {
			t.Fatalf("%s has %q sales", region, got)
		}
	}
	session.Exec(t, "COMMIT")
	s.expectState(t, "fresh")
	s.refresh(t, "incremental")
	s.expect(t, `
		SELECT sum(result::integer)
		FROM mqtd.tables, run_command_on_placements(format('mqtd_m%s_shards.staged_2', id)::regclass, 'SELECT count(*) FROM %s')`, "0")

	s.Script(t, "ALTER TABLE sales RENAME amount TO price; UPDATE sales SET price = 1 WHERE id < 50; ALTER TABLE sales RENAME price TO amount")
	s.expectState(t, "gap")
	s.refresh(t, "complete")

	s.Script(t, "ALTER TABLE sales RENAME TO orders; CREATE VIEW sales AS TABLE orders; DELETE FROM orders WHERE id < 20")
	s.expectState(t, "gap")
	s.refresh(t, "complete")
	s.Exec(t, "DELETE FROM orders WHERE id < 30")
	s.refresh(t, "incremental")

	s.Script(t, "DROP VIEW sales; ALTER TABLE orders DROP COLUMN amount CASCADE; DELETE FROM orders WHERE id < 40")
	s.expectState(t, "broken")
	s.Script(t, "ALTER TABLE orders ADD COLUMN amount numeric(10,2) DEFAULT 2; CREATE VIEW sales AS TABLE orders")
	s.fails(t, "lost its plan", "SELECT mqtd.refresh('by_buyer')")
	s.refresh(t, "complete")
	s.Exec(t, "DELETE FROM orders WHERE id < 60")
	s.refresh(t, "incremental")
	for name := range s.queries {
		s.Mqtd(t, "drop", "table", name)
	}
	s.expectNothingLeft(t)
}

func TestCommandsOnACluster(t *testing.T) {
	t.Parallel()
	s := newShop(t, 2)
	s.createBoth(t)
	mentions(t, s.Mqtd(t, "explain", "table", "by_region", "--sql"), "on each shard", "on the coordinator", "create_distributed_table")

	s.Script(t, "CREATE UNIQUE INDEX ON by_buyer (buyer, region); CREATE VIEW big AS SELECT * FROM by_buyer WHERE total > 9; GRANT SELECT ON by_buyer TO PUBLIC")
	for name, query := range s.queries {
		s.queries[name] = query + " HAVING count(*) > 1"
		s.Mqtd(t, "alter", "table", name, "--as", s.queries[name])
	}
	s.AssertEqual(t, "big", "SELECT * FROM by_buyer WHERE total > 9")
	s.create(t, "above", "SELECT region, count(*) FROM by_buyer GROUP BY 1")
	s.write(t)
	s.Mqtd(t, "verify", "table", "by_buyer", "by_region")
	s.refresh(t, "incremental")
	s.Exec(t, "TRUNCATE by_buyer")
	s.refresh(t, "incremental", "mixed")

	s.Admin().Exec(t, "SET session_replication_role = replica; ALTER TABLE by_region DISABLE TRIGGER ALL; DELETE FROM by_region")
	s.refuses(t, "", "verify", "table", "by_region")
	s.Admin().Exec(t, "ALTER TABLE by_region ENABLE TRIGGER ALL")
	s.Mqtd(t, "refresh", "table", "by_region")

	s.Mqtd(t, "alter", "table", "by_region", "--schedule", "every 1s")
	port, err := pgtemp.FreePort(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	daemon := s.Start(t, "run", "--listen", fmt.Sprint("127.0.0.1:", port), "--console", "off")
	for range 2 {
		s.write(t)
		s.WaitEqual(t, "by_region", s.queries["by_region"])
	}
	daemon.Kill()

	s.Script(t, "CREATE MATERIALIZED VIEW native AS "+byBuyer)
	s.Mqtd(t, "adopt", "native")
	s.Mqtd(t, "revert", "table", "native")
	s.Script(t, "DROP TABLE above CASCADE")
	s.write(t)
	s.Mqtd(t, "uninstall")
	s.expectNothingLeft(t)
	s.Exec(t, "DELETE FROM by_buyer")
}

func TestCitusComesAfterMqtd(t *testing.T) {
	t.Parallel()
	s := shop{pgtest.NewCluster(t, 0), map[string]string{}}
	s.Admin().Exec(t, "DROP EXTENSION citus")
	s.Script(t, shopTables)
	s.create(t, "buyer_count", "SELECT count(*) FROM buyers")
	s.create(t, "sale_count", "SELECT count(*) FROM sales")
	s.Admin().Script(t, fmt.Sprintf("CREATE EXTENSION citus; SELECT citus_set_coordinator_host('127.0.0.1', %d)", s.Servers.Coordinator.Port()))
	if err := s.Servers.AddWorker(t.Context(), s.Name, 0); err != nil {
		t.Fatal(err)
	}
	s.Exec(t, "SELECT mqtd.subscribe('buyer_count', 'cache'); SELECT mqtd.subscribe('sale_count', 'brief'); SELECT mqtd.unsubscribe('brief')")
	s.expect(t, "SELECT identity FROM pg_dist_object, pg_identify_object(classid, objid, 0) WHERE identity LIKE '%mqtd%'", "")
	s.Exec(t, "SELECT mqtd.drop_triggers('sales'); SELECT create_distributed_table('sales', 'buyer')")
	s.write(t)
	s.refresh(t, "complete", "incremental")
	s.Mqtd(t, "uninstall")
	s.expectNothingLeft(t)
}
