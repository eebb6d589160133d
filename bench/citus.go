package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/mqtd/mqtd/internal/casefile"
	"github.com/mqtd/mqtd/internal/pgtemp"
)

// churnOnShards does what the retail workload's procedure does, which Citus cannot hold.
func churnOnShards(round int) string {
	return fmt.Sprintf(`
		UPDATE sales SET amount = amount + 1 WHERE id %% 3000 = %d;
		DELETE FROM sales WHERE id %% 3000 = %[1]d + 1;
		INSERT INTO sales (id, store, product, buyer, amount, at, note)
		SELECT -id, store, product, buyer, amount, at + interval '1 second', note FROM sales WHERE id %% 3000 = %[1]d + 2;`, 3*round)
}

// rowsGathered counts the changed rows that a table's last refresh took from its shards: two for each update. A distributed table has no outbox, and takes none.
const rowsGathered = `
	SELECT format('SELECT coalesce(sum(2 * coalesce(updated, 0) + coalesce(deleted, 0) + coalesce(inserted, 0)), 0) * %%s FROM mqtd_m%%s_shards.tickets',
	              (to_regclass(format('mqtd_m%%s_shards.outbox', id)) IS NOT NULL)::integer, id)
	FROM mqtd.tables WHERE name = '%s' \gexec`

// citus races the retail workload on a coordinator and two workers, and counts what reaches the coordinator at two sizes.
func (b *bench) citus(ctx context.Context) (err error) {
	bin := os.Getenv("CITUS_BIN")
	if bin == "" {
		fmt.Println("This part did not run: it needs CITUS_BIN, the bin folder of a PostgreSQL that has Citus.")
		return nil
	}
	all := maps.Clone(settings)
	maps.Copy(all, map[string]string{"shared_buffers": "1GB", "citus.shard_count": "4"})
	cluster, err := pgtemp.StartCluster(ctx, pgtemp.Options{Bin: bin, Settings: all})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Stop()) }()

	sales := 1e6 * scales["retail"] * b.scale
	small, large := loadOnShards(ctx, cluster, "small", sales/10), loadOnShards(ctx, cluster, "large", sales)
	for _, table := range small.Tables {
		small.create(table.Name, table.Query, casefile.Deferred, "")
	}
	results := append(race(large), warmRace(large))
	gathered := [2][]string{gather(small, min(1000, int(sales/100))), gather(large, min(1000, int(sales/100)))}
	small.verify()
	if large.verify(); small.err != nil || large.err != nil {
		return errors.Join(small.err, large.err)
	}
	fmt.Printf("Citus %s on PostgreSQL %s, a coordinator and two workers, 4 shards, %.0f sales\n\n",
		large.value("SELECT extversion FROM pg_extension WHERE extname = 'citus'"), large.value("SHOW server_version"), sales)
	printRace(large.Tables, results)
	fmt.Println()
	printHeader("Rows that reach the coordinator when "+strconv.Itoa(min(1000, int(sales/100)))+" sales are updated",
		fmt.Sprintf("Among %.0f sales", sales/10), fmt.Sprintf("Among %.0f", sales))
	for i, table := range large.Tables {
		printRow(table.Name, gathered[0][i], gathered[1][i])
	}
	return nil
}

func loadOnShards(ctx context.Context, cluster *pgtemp.Cluster, name string, sales float64) *database {
	db := &database{ctx: ctx, server: cluster.Coordinator, name: name, pause: 100 * time.Millisecond}
	if db.Case, db.err = casefile.Read(workloadFile("retail")); db.err == nil {
		db.err = cluster.CreateDatabase(ctx, name, len(cluster.Workers))
	}
	db.program("psql", "CREATE SCHEMA native;\n"+db.Setup+casefile.DistributeRetail, []string{"SCALE=" + strconv.FormatFloat(sales/1e6, 'f', -1, 64)}, "-Xq", "-v", "ON_ERROR_STOP=1")
	db.Steps = nil
	for round := range 3 {
		db.Steps = append(db.Steps, casefile.Step{Label: "0.1%, in a new connection", Script: churnOnShards(round)})
	}
	return db
}

// warmRace refreshes in a connection that has done so before, and has kept its own to the workers, as the daemon's have.
// The writes and the native refresh have another: they open more connections to each worker, of which Citus keeps only one.
func warmRace(db *database) speedUps {
	const cold, warm = 2, 3
	result := speedUps{change: "0.1%, in a warm one"}
	for i, table := range db.Tables {
		var ratios []float64
		db.connected(func(own *pgconn.PgConn) {
			db.connected(func(other *pgconn.PgConn) {
				db.timeIn(own, refresh(table.Name)) // It takes what was written for the tables before it.
				for round := range cold - 1 + warm {
					db.timeIn(other, churnOnShards(len(db.Steps)+i*(cold+warm)+round))
					ours := db.timeAlone(own, refresh(table.Name))
					if native := db.timeAlone(other, "REFRESH MATERIALIZED VIEW native."+table.Name); round >= cold-1 {
						ratios = append(ratios, native/ours)
					}
				}
			})
		})
		result.ratios = append(result.ratios, median(ratios))
		result.methods = append(result.methods, db.value("SELECT method FROM mqtd.refreshes WHERE name = '"+table.Name+"' ORDER BY started_at DESC LIMIT 1"))
	}
	return result
}

// gather updates so many sales, and returns for each table how many rows its refresh then took from the shards.
func gather(db *database, sales int) (counts []string) {
	for _, table := range db.Tables {
		db.time(refresh(table.Name))
	}
	db.time("UPDATE sales SET amount = amount + 1 WHERE id BETWEEN 201 AND " + strconv.Itoa(200+sales)) // The races have deleted some before those.
	for _, table := range db.Tables {
		db.time(refresh(table.Name))
		counts = append(counts, db.value(fmt.Sprintf(rowsGathered, table.Name)))
	}
	return counts
}
