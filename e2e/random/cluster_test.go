package random

import (
	"fmt"
	"regexp"
	"strings"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/lifecycle"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/internal/pgtest"
	"github.com/mqtd/mqtd/internal/plannertest"
)

const (
	shardedPerCheck = 4
	mostDraws       = 60
)

var nullKey = regexp.MustCompile(`(VALUES |\), )\(NULL, `)

// TestRandomQueriesOnShards draws queries over tables that Citus distributes by a, and keeps those that the shards maintain.
// Their judge is the plain query over local copies of the tables. Every fourth check moves a shard and crashes a worker.
func TestRandomQueriesOnShards(t *testing.T) {
	shortByDefault(t)
	cluster := pgtest.NewCluster(t, 2)
	cluster.Exec(t, "CREATE EXTENSION citext")
	db, err := pg.Connect(t.Context(), cluster.URL, 3, plannertest.Silent{})
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	checks, maintained := 0, 0
	rapid.Check(t, func(r *rapid.T) {
		c := &clusterTrial{trial: trial{r: r, ctx: t.Context(), db: db, g: &generator{t: r}}, cluster: cluster, test: check{t, r}}
		r.Cleanup(c.clear)
		checks++
		c.run(checks%4 == 1)
		maintained += len(c.tables)
	})
	if t.Logf("the shards maintained %d queries in %d checks", maintained, checks); maintained < checks {
		t.Error("that is too few to tell anything")
	}
}

type clusterTrial struct {
	trial
	cluster *pgtest.Cluster
	test    testing.TB
	// moving keeps a TRUNCATE out of a shard move. It would lock the table on a worker and then wait for the move,
	// whose replication slot waits for it there. Citus does not detect that deadlock.
	moving sync.Mutex
}

// locally has some SQL name the local copies.
func locally(sql string) string { return "SET LOCAL search_path = local, public; " + sql }

func (c *clusterTrial) clear() {
	for _, table := range c.tables {
		c.exec("SELECT mqtd.drop_table('" + table.Name + "')")
	}
	c.exec("DROP TABLE IF EXISTS t1, t2, t3")
	c.exec("DROP SCHEMA IF EXISTS local CASCADE")
}

func (c *clusterTrial) run(withFaults bool) {
	c.exec("CREATE SCHEMA local; " + locally(nullKey.ReplaceAllString(c.g.schema(), "$1(1, ")))
	for _, table := range c.g.tables {
		c.exec(fmt.Sprintf("CREATE TABLE %[1]s (LIKE local.%[1]s INCLUDING INDEXES); ALTER TABLE %[1]s REPLICA IDENTITY FULL", table))
		if table == "t3" {
			c.exec("SELECT create_reference_table('t3')")
		} else {
			c.exec("SELECT create_distributed_table('" + table + "', 'a')")
		}
		c.exec(fmt.Sprintf("INSERT INTO %[1]s TABLE local.%[1]s", table))
	}
	for i := 0; i < mostDraws && len(c.tables) < shardedPerCheck; i++ {
		c.create()
	}
	for round := range c.g.rounds() {
		c.refreshBesideWriter(func() {
			switch {
			case !withFaults || len(c.tables) == 0:
			case round == 1:
				c.moving.Lock()
				defer c.moving.Unlock()
				c.cluster.MoveShard(c.test, "t1")
			case round == 2:
				_ = c.cluster.CrashInRefresh(c.test, c.tables[0].Name) // The crash may meet the other refresh instead.
			}
		})
		for _, worker := range c.cluster.Servers.Workers {
			c.cluster.On(worker).WaitUntil(c.test, "NOT EXISTS (TABLE pg_prepared_xacts)")
		}
		c.db.Reset() // Connections to a worker that has crashed fail once.
		for _, table := range c.tables {
			c.exec("SELECT mqtd.refresh('" + table.Name + "', 'incremental')")
			c.compare(table)
		}
	}
	if reasons, err := pg.Column[string](c.ctx, c.db, "SELECT reason FROM mqtd.refreshes WHERE reason ~ 'error|failed'"); err != nil || len(reasons) > 0 {
		c.fail("%v %v", reasons, err)
	}
}

// create keeps a query unless Citus cannot run it, or its shards cannot maintain it.
func (c *clusterTrial) create() {
	query := c.g.smallQuery(func(sql string) (number int) {
		_, _ = fmt.Sscan(c.cluster.Value(c.test, locally(sql)), &number) // It is a count.
		return number
	})
	if _, err := c.db.Exec(c.ctx, "EXPLAIN "+query); err != nil {
		return
	}
	table := plannertest.Incremental(fmt.Sprintf("v%d", len(c.tables)), query)
	if _, err := lifecycle.Create(c.ctx, c.db, table); err != nil && strings.Contains(err.Error(), "--method incremental needs") {
		return
	} else if c.script = append(c.script, "-- "+table.Name+": "+query); err != nil {
		c.fail("%v", err)
	}
	c.tables = append(c.tables, table)
	c.compare(table)
}

// refreshBesideWriter runs a fault while changes are written and the tables are refreshed. Citus refuses
// some changes, such as those to the distribution column, and those are made to neither copy.
func (c *clusterTrial) refreshBesideWriter(fault func()) {
	var changes []string
	for range 3 {
		for _, change := range c.g.changes() {
			changes = append(changes, nullKey.ReplaceAllString(change, "$1(2, "))
		}
	}
	c.script = append(c.script, changes...)
	written, refreshed := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(written)
		for _, change := range changes {
			c.write(change)
		}
	}()
	go func() {
		defer close(refreshed)
		for _, table := range c.tables {
			_ = c.cluster.Try("SELECT mqtd.refresh('" + table.Name + "', 'incremental')") // A crash may fail it.
		}
	}()
	fault()
	<-written
	<-refreshed
}

func (c *clusterTrial) write(change string) {
	if strings.Contains(change, "TRUNCATE") {
		c.moving.Lock()
		defer c.moving.Unlock()
	}
	_ = c.cluster.Try(change + "; " + locally(change))
}

func (c *clusterTrial) compare(table config.Table) {
	if wrong := c.cluster.Value(c.test, locally(fmt.Sprintf(`
		WITH held AS (SELECT * FROM mqtd_internal.rows_of(NULL::%s)), fresh AS MATERIALIZED (%s)
		SELECT 'extra ' || _::text FROM (TABLE held EXCEPT ALL TABLE fresh) AS _
		UNION ALL
		SELECT 'missing ' || _::text FROM (TABLE fresh EXCEPT ALL TABLE held) AS _`, table.Name, table.Query))); wrong != "" {
		c.fail("%s: %s", table.Name, wrong)
	}
}
