package e2e

import (
	"encoding/json"
	"testing"

	"github.com/mqtd/mqtd/internal/pgtest"
	"github.com/mqtd/mqtd/internal/report"
)

func TestAdvise(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(t, `
		CREATE TABLE stores AS SELECT n AS id, n % 5 AS region FROM generate_series(0, 99) AS n;
		CREATE TABLE sales AS SELECT n AS id, n % 100 AS store FROM generate_series(1, 60000) AS n;
		ANALYZE;
		CREATE MATERIALIZED VIEW joined AS SELECT sales.id, region FROM sales JOIN stores ON stores.id = store;
		CREATE MATERIALIZED VIEW small AS SELECT region, count(*) FROM stores GROUP BY 1;
		CREATE MATERIALIZED VIEW above AS SELECT id / 2 AS pair, count(*) FROM joined GROUP BY 1 WITH NO DATA;
		CREATE MATERIALIZED VIEW newest AS SELECT store, max(id) FROM sales GROUP BY 1;
		CREATE MATERIALIZED VIEW elsewhere AS SELECT id FROM sales WHERE store NOT IN (SELECT id FROM stores WHERE region = 0);
		CREATE MATERIALIZED VIEW lucky AS SELECT id FROM sales WHERE random() < 0.001;
		CREATE MATERIALIZED VIEW halves AS WITH RECURSIVE r AS (SELECT store FROM sales UNION SELECT store / 2 FROM r) TABLE r`)
	// This transaction's locks would stop any that a writer notices.
	writer := db.Session(t, "BEGIN; LOCK sales, stores IN EXCLUSIVE MODE")
	advise := func(args ...string) map[string]report.Advice {
		var all []report.Advice
		if err := json.Unmarshal([]byte(db.Mqtd(t, append([]string{"advise", "--json"}, args...)...)), &all); err != nil {
			t.Fatal(err)
		}
		byName := map[string]report.Advice{}
		for _, advice := range all {
			byName[advice.Name] = advice
		}
		return byName
	}
	all := advise()
	for name, want := range map[string]string{
		"joined": "incremental, adopt: a refresh would cost less, once --create-indexes", "small": "incremental, leave it: it is quick",
		"above": "incremental, ", "lucky": "complete, leave it: each refresh would still run", "halves": "mixed, leave it: most of its work",
	} {
		wantText(t, name+": "+all[name].Method+", "+all[name].Verdict+": "+all[name].Why, name+": "+want)
	}
	if bytes := all["newest"].StateBytes; bytes > 1e6 {
		t.Errorf("the largest rows of 100 stores are put at %d bytes", bytes)
	}
	// Only a change to stores, which is not the largest source, can make it read all sales.
	if advice := all["elsewhere"]; advice.Method != "mixed" || advice.Basis.WholeShare != 0 {
		t.Errorf("for NOT IN: %+v", advice)
	}
	if heavy := advise("joined", "--change", "50%"); len(heavy) != 1 || heavy["joined"].Verdict != report.LeaveIt {
		t.Errorf("when half of the rows change: %+v", heavy)
	}
	wantText(t, db.Mqtd(t, "advise", "joined"), `It needs: CREATE INDEX ON "public"."sales" ("store");`, "Writers of public.sales, public.stores")
	wantRefusal(t, db, "no materialized view sales", "advise", "sales")
	wantRefusal(t, db, "such as 0.5%", "advise", "--change", "0.5")
	writer.Exec(t, "COMMIT")
	wantValue(t, db, "SELECT count(*), to_regnamespace('mqtd_internal') FROM pg_matviews", "7|")
}
