package pgtest

import (
	"fmt"
	"os"
	"testing"

	"github.com/mqtd/mqtd/internal/pgtemp"
)

// Cluster is one test's database on the coordinator of a Citus cluster of its own.
type Cluster struct {
	*DB
	Servers *pgtemp.Cluster
}

// NewCluster starts one whose coordinator knows of so many of the two workers. It skips the test unless CITUS_BIN is set.
func NewCluster(t testing.TB, workers int) *Cluster {
	t.Helper()
	requireMain(t)
	bin := os.Getenv("CITUS_BIN")
	if bin == "" {
		t.Skip("this test did not run: it needs CITUS_BIN, the bin folder of a PostgreSQL that has Citus")
	}
	servers, err := pgtemp.StartCluster(t.Context(), withDefaults(pgtemp.Options{Bin: bin, Settings: map[string]string{
		"citus.shard_count": "4", "citus.recover_2pc_interval": "1s", "wal_receiver_status_interval": "1s",
	}}))
	must(t, err)
	t.Cleanup(func() { must(t, servers.Stop()) })
	db := nextDatabase(t, servers.Coordinator)
	must(t, servers.CreateDatabase(t.Context(), db.Name, workers))
	return &Cluster{db, servers}
}

// Admin is the database as the superuser.
func (c *Cluster) Admin() *DB { return c.AsRole(pgtemp.Superuser) }

// MoveShard moves a table's first shard, and all that lie beside it, to the other worker while writes go on.
func (c *Cluster) MoveShard(t testing.TB, table string) {
	t.Helper()
	c.Admin().Exec(t, fmt.Sprintf(`
		SELECT citus_move_shard_placement(shardid, here.nodeid, there.nodeid, 'force_logical')
		FROM (SELECT shardid FROM pg_dist_shard WHERE logicalrelid = '%s'::regclass ORDER BY shardminvalue::integer LIMIT 1) AS first
		JOIN pg_dist_placement USING (shardid)
		JOIN pg_dist_node AS here USING (groupid)
		JOIN pg_dist_node AS there ON there.groupid NOT IN (0, here.groupid)`, table))
}

// CrashInRefresh crashes the last worker while a refresh of an MQT waits there, and lets it recover. It returns the refresh's error.
func (c *Cluster) CrashInRefresh(t testing.TB, table string) error {
	t.Helper()
	worker := c.Servers.Workers[len(c.Servers.Workers)-1]
	tickets := c.Value(t, fmt.Sprintf(`
		SELECT max(shard_name) FROM citus_shards, mqtd.tables
		WHERE table_name = to_regclass(format('mqtd_m%%s_shards.tickets', id)) AND name = '%s' AND nodeport = %d`, table, worker.Port()))
	there := c.On(worker)
	there.Session(t, "BEGIN; SET LOCAL citus.enable_manual_changes_to_shards = on; LOCK "+tickets)
	refreshed := make(chan error)
	go func() { refreshed <- c.Try("SELECT mqtd.refresh('" + table + "')") }()
	there.WaitUntil(t, "EXISTS (SELECT FROM pg_locks WHERE NOT granted)")
	must(t, worker.Crash(t.Context()))
	return <-refreshed
}

// Eventually polls a check until it passes.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	eventually(t, check)
}
