package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/mqtd/mqtd/internal/casefile"
	"github.com/mqtd/mqtd/internal/pgtest"
)

func TestRevertUndoesAdopt(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), shopSchema+`
		CREATE MATERIALIZED VIEW totals WITH (autovacuum_enabled = off) AS `+shopTotals+`;
		CREATE VIEW busy AS SELECT * FROM totals WHERE n > 1;
		CREATE MATERIALIZED VIEW overall AS SELECT sum(total) FROM busy;
		CREATE MATERIALIZED VIEW unfilled AS `+shopLines+` WITH NO DATA;
		CREATE UNIQUE INDEX by_store ON totals (store); GRANT SELECT ON totals TO PUBLIC;
		COMMENT ON MATERIALIZED VIEW totals IS 'mine'; COMMENT ON COLUMN totals.n IS 'how many'`)
	dump := func() string {
		return s.Value(t, `
			SELECT relname, relkind, relispopulated, reloptions, relacl, obj_description(oid), col_description(oid, 2), pg_get_viewdef(oid), pg_get_indexdef(oid)
			FROM pg_class WHERE relnamespace = 'public'::regnamespace ORDER BY 1`)
	}
	before := dump()
	s.Mqtd(t, "adopt", "--all", "--realtime")
	s.refused(t, []string{"revert", "table", "totals"}, "overall reads it")
	s.Exec(t, shopWrites)
	shopMentions(t, s.Mqtd(t, "revert", "table", "--all"), "totals is a materialized view now", "overall is")
	if after := dump(); after != before {
		t.Fatalf("before:\n%s\nafter:\n%s", before, after)
	}
	s.AssertEqual(t, "overall", "SELECT sum(total) FROM ("+shopTotals+") AS totals WHERE n > 1")
	s.checkNoLeftovers(t)

	s.Mqtd(t, "create", "table", "log", "--as", shopLines, "--method", "append")
	s.create(t, "keyed", shopTotals, casefile.Deferred)
	s.Exec(t, "ALTER TABLE keyed ADD CONSTRAINT positive CHECK (n > 0)")
	s.refused(t, []string{"revert", "table", "log"}, "history", "--force")
	s.refused(t, []string{"revert", "table", "--all", "--force"}, "cannot keep the constraint positive")
	s.expect(t, "SELECT count(*) FROM mqtd.tables", "2")
}

func TestApplyChecksIndexesFirst(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), shopSchema)
	indexes := func(list string) []string {
		text := "tables:\n- name: lines\n  query: " + shopLines + "\n  indexes: " + list
		if err := os.WriteFile(filepath.Join(s.Dir, "config.yaml"), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return []string{"apply"}
	}
	s.refused(t, indexes("[nothing]"), `"nothing" does not exist`)
	s.refused(t, indexes("['(store); DROP TABLE stores']"), "multiple commands")
	s.expect(t, "SELECT count(*) FROM mqtd.tables", "0")
	s.Mqtd(t, indexes("['store, amount', 'CREATE INDEX mine ON lines (amount)']")...)
	shopMentions(t, s.Mqtd(t, "apply"), "Nothing to change")
	s.refused(t, indexes("['CREATE INDEX mine ON lines (store)']"), "mine has another definition")
	s.refused(t, indexes("['UNIQUE (store)']"), "could not create unique index")
	s.expect(t, "SELECT count(*) FROM pg_indexes WHERE tablename = 'lines' AND indexname NOT LIKE 'mqtd%'", "2")
}

func TestSharedDatabase(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), shopSchema+`
		CREATE SCHEMA reports;
		CREATE MATERIALIZED VIEW totals AS `+shopTotals+`; CREATE MATERIALIZED VIEW old_lines AS `+shopLines+`;
		CREATE MATERIALIZED VIEW reports.lines AS `+shopLines)
	s.AsRole("postgres").Exec(t, "CREATE SCHEMA closed; CREATE MATERIALIZED VIEW closed.secret AS SELECT 1; CREATE ROLE on_call LOGIN")
	s.refused(t, []string{"adopt", "--all", "--schema", "report"}, "no schema report")
	s.Mqtd(t, "adopt", "--all", "--schema", "reports")
	s.expect(t, "SELECT name FROM mqtd.tables", "reports.lines")
	shopMentions(t, s.Run(t, "adopt", "--all", "--exclude", "old_*").Stderr, "leaving out closed.secret: it belongs to postgres")
	s.expect(t, "SELECT name FROM mqtd.tables ORDER BY 1", "reports.lines\ntotals")

	monitor := s.at(s.AsRole("on_call"))
	monitor.refused(t, []string{"status"}, "USAGE on the schema mqtd")
	s.Exec(t, shopWrites+"GRANT USAGE ON SCHEMA mqtd TO on_call; GRANT SELECT ON mqtd.tables, mqtd.refreshes, mqtd.feeds TO on_call")
	shopMentions(t, monitor.Mqtd(t, "status"), "reports.lines", "pending", "totals", "pending")
	shopMentions(t, monitor.Mqtd(t, "history", "totals", "--json"), `"name": "totals"`, "first load")
	monitor.refused(t, []string{"refresh", "table", "totals"}, "belongs to the role")
}
