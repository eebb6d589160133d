package cluster

import (
	"context"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/mqtd/mqtd/internal/casefile"
	"github.com/mqtd/mqtd/internal/pgtemp"
	"github.com/mqtd/mqtd/internal/pgtest"
)

// traffic is writers and a refresher, which go on until it is stopped. What fails of theirs has no effect.
type traffic struct {
	stop              func()
	writes, refreshes atomic.Int64
}

func startTraffic(t *testing.T, s shop) *traffic {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	load := &traffic{stop: func() { cancel(); running.Wait() }}
	t.Cleanup(load.stop)
	repeat := func(count *atomic.Int64, statement func() string) {
		db := s.Warm(t)
		running.Add(1)
		go func() {
			defer running.Done()
			for ctx.Err() == nil {
				if db.Try(statement()) == nil {
					count.Add(1)
				}
			}
		}()
	}
	for range 2 {
		repeat(&load.writes, func() string {
			n := rand.N(100)
			return "SELECT pg_sleep(0.02); " + []string{
				fmt.Sprintf("INSERT INTO sales (store, product, buyer, amount, at) VALUES (%d, %[1]d, %[1]d, %[1]d, '2026-01-02'), (1, 2, %d, 3, '2026-01-01')", n, rand.N(100)),
				fmt.Sprintf("UPDATE sales SET amount = amount + 1, store = (store + 1) %% 1000 WHERE id %% 300 = %d", n),
				fmt.Sprintf("DELETE FROM sales WHERE buyer = %d AND id %% 3 = 0; UPDATE buyers SET name = name || '.' WHERE id = %[1]d", n),
				fmt.Sprintf("UPDATE stores SET region = 'region %d' WHERE id %% 200 = %d", rand.N(20), n),
				fmt.Sprintf("UPDATE products SET kind = 'kind %d' WHERE id = %d; UPDATE sales SET product = %[2]d WHERE buyer = %[2]d", rand.N(50), n),
			}[rand.N(5)]
		})
	}
	var names []string
	for name := range s.queries {
		names = append(names, name)
	}
	turn := 0
	repeat(&load.refreshes, func() string {
		turn++
		return "SELECT mqtd.refresh('" + names[turn%len(names)] + "')"
	})
	return load
}

// await returns once there have been some more writes, and two more refreshes of each table.
func (load *traffic) await(t *testing.T, s shop) {
	t.Helper()
	writes, refreshes := load.writes.Load()+20, load.refreshes.Load()+2*int64(len(s.queries))
	pgtest.Eventually(t, func() error {
		if load.writes.Load() < writes || load.refreshes.Load() < refreshes {
			return fmt.Errorf("%d of %d writes, and %d of %d refreshes", load.writes.Load(), writes, load.refreshes.Load(), refreshes)
		}
		return nil
	})
}

func TestRetailThroughWritersAMoveAndACrash(t *testing.T) {
	t.Parallel()
	s := shop{pgtest.NewCluster(t, 2), map[string]string{}}
	retail, err := casefile.Read(filepath.Join(pgtest.Root(t), "testdata/workloads/retail.sql"))
	if err != nil {
		t.Fatal(err)
	}
	s.Script(t, strings.Replace(retail.Setup, `\set scale 0.01`, `\set scale 0.002`, 1)+casefile.DistributeRetail)
	for _, table := range retail.Tables {
		mentions(t, s.create(t, table.Name, table.Query), "on each shard")
	}
	s.expect(t, "SELECT string_agg(name, ' ' ORDER BY name) FROM mqtd.tables JOIN pg_dist_partition ON logicalrelid = name::regclass", "buyer_cards latest")

	load := startTraffic(t, s)
	load.await(t, s)
	s.Mqtd(t, "verify", "table", "rollup", "star", "buyer_cards")
	load.stop()
	s.refresh(t, "incremental")
	s.expect(t, "SELECT count(*) FROM mqtd.refreshes WHERE reason <> 'it is the first load'", "0")

	load = startTraffic(t, s)
	s.MoveShard(t, "sales")
	load.await(t, s)
	load.stop()
	s.refresh(t, "incremental")
	s.expect(t, "SELECT count(DISTINCT name) FROM mqtd.refreshes WHERE reason LIKE 'a shard was moved%'", fmt.Sprint(len(retail.Tables)))

	load = startTraffic(t, s)
	load.await(t, s)
	if s.CrashInRefresh(t, "star") == nil {
		t.Fatal("a refresh succeeded without its worker")
	}
	load.await(t, s)
	load.stop()
	for _, worker := range s.Servers.Workers {
		s.On(worker).WaitUntil(t, "NOT EXISTS (TABLE pg_prepared_xacts)")
	}
	s.refresh(t, "incremental")
	s.expectState(t, "fresh")
	s.expect(t, "SELECT count(*) FROM mqtd.refreshes WHERE method = 'complete'", fmt.Sprint(len(retail.Tables)))
}

func TestAnOnlineSplitEndsBesideRefreshes(t *testing.T) {
	t.Parallel()
	s := newShop(t, 2)
	for _, worker := range s.Servers.Workers {
		// Newer servers take only the output plugins that they are told of.
		s.On(worker).AsRole(pgtemp.Superuser).Script(t, `
			SELECT 'ALTER SYSTEM SET output_plugin_libraries = pgoutput, citus' FROM pg_settings WHERE name = 'output_plugin_libraries' \gexec
			SELECT pg_reload_conf()`)
	}
	s.createBoth(t)
	split := make(chan error, 1)
	go func() {
		split <- s.Admin().Try("SELECT isolate_tenant_to_new_shard('sales', 5, 'CASCADE', 'force_logical')")
	}()
	db := s.Warm(t)
	for len(split) == 0 {
		_ = db.Try("SELECT pg_sleep(0.05); INSERT INTO sales (buyer, store, amount) VALUES (5, 1, 1)") // It fails if its shard has just gone.
		for name := range s.queries {
			_ = db.Try("SELECT mqtd.refresh('" + name + "')")
		}
	}
	if err := <-split; err != nil {
		t.Fatal(err)
	}
	s.refresh(t, "incremental", "mixed")
	s.expectState(t, "fresh")
}
