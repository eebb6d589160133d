package cluster

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/mqtd/mqtd/internal/pgtest"
)

// The example's tables have foreign keys to reference tables, whose changes cascade to the shards.
func TestTheComposeFilesShop(t *testing.T) {
	t.Parallel()
	s := shop{pgtest.NewCluster(t, 2), map[string]string{
		"sales_by_store":  "SELECT store_id, count(*) AS sales, sum(amount) AS revenue FROM sales GROUP BY store_id",
		"sales_by_region": "SELECT region, count(*) AS sales, sum(amount) AS revenue FROM sales JOIN stores ON stores.id = store_id GROUP BY region",
	}}
	examples := filepath.Join(pgtest.Root(t), "examples")
	for _, file := range []string{"shop.sql", "citus/distribute.sql"} {
		script, err := os.ReadFile(filepath.Join(examples, file))
		if err != nil {
			t.Fatal(err)
		}
		s.Script(t, string(script))
	}
	s.Mqtd(t, "apply", "--config", filepath.Join(examples, "citus/config.yaml"))
	s.Script(t, `
		DELETE FROM stores WHERE id = 2;
		COPY sales (store_id, product_id, quantity, amount) FROM STDIN (FORMAT csv);
1,1,1,3.50
3,2,1,2.80
\.
		INSERT INTO sales VALUES (DEFAULT, 4, 1, 1, 1), (DEFAULT, 1, 1, 1, 1) ON CONFLICT (store_id, id) DO UPDATE SET amount = 0;`)
	s.refresh(t, "incremental", "mixed")
	s.expectState(t, "fresh")
}
