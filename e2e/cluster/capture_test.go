package cluster

import (
	"fmt"
	"testing"

	"github.com/mqtd/mqtd/internal/pgtest"
)

// A node fires the triggers on its own shards while it is still copying rows to the others.
func TestRowsAreCopiedThroughEveryNode(t *testing.T) {
	t.Parallel()
	s := newShop(t, 2)
	s.createBoth(t)
	for i, node := range []*pgtest.DB{s.DB, s.On(s.Servers.Workers[0]), s.On(s.Servers.Workers[1])} {
		node.Script(t, fmt.Sprintf(`
COPY stores FROM STDIN (FORMAT csv);
%[1]d0,copied
\.
INSERT INTO stores SELECT n, 'selected' FROM generate_series(%[1]d1, %[1]d2) AS n;
INSERT INTO sales (buyer, store, amount) SELECT n, %[1]d0 + n %% 3, n FROM generate_series(1, 40) AS n;`, i+1))
		s.refresh(t, "incremental")
	}
}

func TestAWritersSnapshotIsOlderThanTheCatalogs(t *testing.T) {
	t.Parallel()
	s := newShop(t, 2)
	// The snapshot is taken on each worker, and locks no source.
	const begin = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM buyers"
	const write = "INSERT INTO sales SELECT n, n, 1, n FROM generate_series(1, 40) AS n; COMMIT"
	worker := s.On(s.Servers.Workers[0])

	t.Log("it is older than the tables")
	writer := worker.Session(t, begin)
	s.createBoth(t)
	writer.Exec(t, write)
	s.refresh(t, "incremental")

	t.Log("it shows a column's former name")
	s.Exec(t, "ALTER TABLE sales RENAME amount TO price")
	writer.Exec(t, begin)
	s.Exec(t, "ALTER TABLE sales RENAME price TO amount")
	s.refresh(t, "complete")
	writer.Exec(t, write)
	s.refresh(t, "incremental")

	t.Log("it shows a name that the column has lost")
	writer.Exec(t, begin)
	s.Exec(t, "ALTER TABLE sales RENAME amount TO price")
	writer.Exec(t, write)
	s.Exec(t, "ALTER TABLE sales RENAME price TO amount")
	s.refresh(t, "complete")
}

// A dump brings the sources back as local tables, with the triggers that they had as distributed ones.
func TestADumpIsRestoredAndDistributedAgain(t *testing.T) {
	t.Parallel()
	s := newShop(t, 1)
	s.createBoth(t)
	dump, err := s.Server.Command(t.Context(), "pg_dump", s.Admin().URL).Output()
	if err != nil {
		t.Fatal(err)
	}
	restored := shop{pgtest.NewCluster(t, 1), s.queries}
	restored.Admin().Script(t, "SET citus.enable_ddl_propagation = off;\n"+string(dump))
	restored.write(t)
	restored.expectState(t, "gap")
	restored.refresh(t, "complete")
	restored.Script(t, "SELECT mqtd.drop_triggers('sales'), mqtd.drop_triggers('stores');"+distributeShop)
	restored.refresh(t, "complete")
	restored.write(t)
	restored.refresh(t, "incremental")
}
