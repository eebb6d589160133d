// Package cluster tests mqtd on Citus: a coordinator and two workers, from the binaries that CITUS_BIN names.
package cluster

import (
	"strings"
	"testing"

	"github.com/mqtd/mqtd/internal/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

const shopTables = `
	CREATE TABLE stores (id int PRIMARY KEY, region text);
	CREATE TABLE buyers (id int PRIMARY KEY, name text);
	CREATE TABLE sales (id int, buyer int, store int, amount numeric(10,2), at timestamptz, details json);
	INSERT INTO stores SELECT n, 'region ' || n % 3 FROM generate_series(0, 9) AS n;
	INSERT INTO buyers SELECT n, 'buyer ' || n FROM generate_series(0, 49) AS n;
	INSERT INTO sales SELECT n, n % 40, n % 10, n, timestamptz '2026-01-01' + n * interval '1 hour', json_build_object('n', n % 2) FROM generate_series(1, 400) AS n;`

const distributeShop = `
	SELECT create_reference_table('stores'), create_distributed_table('buyers', 'id');
	SELECT create_distributed_table('sales', 'buyer', colocate_with => 'buyers');
	SELECT truncate_local_data_after_distributing_table(name) FROM unnest('{stores, buyers, sales}'::regclass[]) AS name;`

// The first is distributed, and the second is put together from partial results.
const (
	byBuyer  = "SELECT buyer, region, sum(amount) AS total FROM sales JOIN stores ON stores.id = store GROUP BY 1, 2"
	byRegion = "SELECT region, count(*) AS n, avg(amount) AS mean, max(amount) AS largest FROM sales JOIN stores ON stores.id = store GROUP BY 1"
)

// shop is a cluster with MQTs, which it keeps by name.
type shop struct {
	*pgtest.Cluster
	queries map[string]string
}

func newShop(t *testing.T, workers int) shop {
	t.Helper()
	s := shop{pgtest.NewCluster(t, workers), map[string]string{}}
	s.Script(t, shopTables+distributeShop)
	return s
}

func (s shop) create(t *testing.T, name, query string, flags ...string) string {
	t.Helper()
	s.queries[name] = query
	return s.Mqtd(t, append([]string{"create", "table", name, "--as", query}, flags...)...)
}

func (s shop) createBoth(t *testing.T) {
	t.Helper()
	s.create(t, "by_buyer", byBuyer)
	s.create(t, "by_region", byRegion)
}

// write changes every shard of sales, and the reference table.
func (s shop) write(t *testing.T) {
	t.Helper()
	s.Script(t, `
		UPDATE sales SET amount = amount + 1 WHERE id % 7 = 0;
		INSERT INTO sales (id, buyer, store, amount) SELECT n, n, n % 10, n FROM generate_series(1, 45, 4) AS n;
		DELETE FROM sales WHERE id = (SELECT max(id) FROM sales);
		UPDATE stores SET region = region || '+' WHERE id = 1`)
}

// refresh refreshes every MQT, checks its rows and its state, and that it took one of some methods.
func (s shop) refresh(t *testing.T, methods ...string) {
	t.Helper()
	for name, query := range s.queries {
		output := s.Mqtd(t, "refresh", "table", name)
		if !containsAny(output, methods) || strings.Contains(output, "error") || strings.Contains(output, "failed") {
			t.Fatalf("want one of %v: %s", methods, output)
		}
		s.AssertEqual(t, name, query)
	}
}

func containsAny(text string, words []string) bool {
	for _, word := range words {
		if strings.Contains(text, word+" refresh") {
			return true
		}
	}
	return false
}

func (s shop) expect(t *testing.T, query, want string) {
	t.Helper()
	if got := s.Value(t, query); got != want {
		t.Fatalf("%s\ngot %q, want %q", query, got, want)
	}
}

// expectState checks that of every MQT.
func (s shop) expectState(t *testing.T, state string) {
	t.Helper()
	s.expect(t, "SELECT string_agg(DISTINCT state, ' ') FROM mqtd.tables", state)
}

func mentions(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Fatalf("no %q in: %s", word, text)
		}
	}
}

func (s shop) refuses(t *testing.T, reason string, args ...string) {
	t.Helper()
	result := s.Run(t, args...)
	if result.ExitCode == 0 {
		t.Fatalf("mqtd %v succeeded: %s", args, result.Stdout)
	}
	mentions(t, result.Stderr, reason)
}

func (s shop) fails(t *testing.T, reason, sql string) {
	t.Helper()
	err := s.Try(sql)
	if err == nil {
		t.Fatalf("no error from: %s", sql)
	}
	mentions(t, err.Error(), reason)
}

// expectNothingLeft checks that no node has anything of an MQT's.
func (s shop) expectNothingLeft(t *testing.T) {
	t.Helper()
	s.expect(t, `
		SELECT string_agg(DISTINCT result, ' ') FROM run_command_on_all_nodes($$
		  SELECT (SELECT count(*) FROM pg_namespace WHERE nspname LIKE 'mqtd\_m%' OR nspname LIKE 'mqtd%' AND NOT citus_is_coordinator())
		       + (SELECT count(*) FROM pg_trigger WHERE tgname LIKE 'mqtd%')$$)`, "0")
}
