package random

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/lifecycle"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/internal/plannertest"
)

const rangedTable = `
	ALTER TABLE t1 RENAME TO plain;
	CREATE TABLE t1 (LIKE plain) PARTITION BY RANGE (a);
	CREATE TABLE below_1 PARTITION OF t1 FOR VALUES FROM (MINVALUE) TO (1);
	CREATE TABLE below_2 PARTITION OF t1 FOR VALUES FROM (1) TO (2);
	CREATE TABLE below_3 PARTITION OF t1 FOR VALUES FROM (2) TO (3);
	CREATE TABLE rest PARTITION OF t1 DEFAULT;
	INSERT INTO t1 TABLE plain`

// TestRandomHorizons freezes or expires the rows of random queries, while partitions are replaced by empty ones.
// Each table must equal its query, but for the rows that were frozen. For a long run:
//
//	go test ./e2e/random -run TestRandomHorizons -rapid.checks 500 -timeout 0
func TestRandomHorizons(t *testing.T) {
	shortByDefault(t)
	const tables, rounds = 4, 4
	frozen, shed := 0, 0
	rapid.Check(t, func(r *rapid.T) {
		_, db := plannertest.Installed(check{t, r})
		g := &generator{t: r}
		tr := &trial{r: r, ctx: t.Context(), db: db, g: g, subject: g}
		tr.exec("CREATE EXTENSION IF NOT EXISTS citext; " + g.schema() + rangedTable)
		for i := range tables {
			if tr.createWithHorizon(fmt.Sprintf("v%d", i)).Freeze != "" {
				frozen++
			}
		}
		for round := range rounds {
			tr.exec(strings.Join(g.changes(), "; "))
			if below := g.upTo(3); below > 0 {
				tr.exec(fmt.Sprintf("DROP TABLE below_%[1]d; CREATE TABLE below_%[1]d PARTITION OF t1 FOR VALUES FROM (%s) TO (%[1]d); %[3]s",
					below, []string{"MINVALUE", "1", "2"}[below-1], g.change()))
			}
			for _, table := range tr.tables {
				if tr.number(countUpTo(table.Query, maxGrownRows)) > maxGrownRows {
					return
				}
				tr.refreshUpTo(table, round-1, round)
			}
		}
		if reasons, err := pg.Column[string](tr.ctx, db, "SELECT reason FROM mqtd.refreshes WHERE reason ~ 'error|failed'"); err != nil || len(reasons) > 0 {
			tr.fail("%v %v", reasons, err)
		}
		shed += tr.number("SELECT count(*) FROM mqtd.refreshes WHERE reason ~ 'only the groups'")
	})
	t.Logf("%d tables froze rows, and %d refreshes recomputed only a lost partition's groups", frozen, shed)
}

// createWithHorizon creates a table that freezes by a column, or expires by it where that is refused. No row lies behind the horizon yet.
func (t *trial) createWithHorizon(name string) config.Table {
	table := plannertest.Incremental(name, t.subject.smallQuery(t.number))
	table.Realtime, table.Freeze = t.g.upTo(3) == 3, t.g.pick("a", "a", "b")+" < -1000000"
	_, err := lifecycle.Create(t.ctx, t.db, table)
	if err != nil && strings.Contains(err.Error(), "result's keys") {
		table.Freeze, table.Expire = "", table.Freeze
		_, err = lifecycle.Create(t.ctx, t.db, table)
	}
	t.script = append(t.script, fmt.Sprintf("-- %s realtime=%t freeze=%q expire=%q: %s", name, table.Realtime, table.Freeze, table.Expire, table.Query))
	if err != nil {
		t.fail("%v", err)
	}
	t.exec("CREATE TABLE " + name + "_frozen (LIKE " + name + ")")
	t.tables = append(t.tables, table)
	return table
}

// refreshUpTo moves a table's horizon from one bound to the next, and compares it. A negative bound stands for the first.
func (t *trial) refreshUpTo(table config.Table, from, to int) {
	if from < 0 {
		from = -1000000
	}
	column, rows := (table.Freeze + table.Expire)[:1], "SELECT * FROM ("+table.Query+") AS rows WHERE "
	t.exec(fmt.Sprintf("UPDATE mqtd_internal.mqts SET horizons[1].bound = '%d' WHERE name = '%s'; SELECT mqtd.refresh('%[2]s')", to, table.Name))
	if table.Freeze != "" {
		t.exec(fmt.Sprintf("INSERT INTO %s_frozen %s%s >= %d AND %[3]s < %[5]d", table.Name, rows, column, from, to))
	}
	table.Query = fmt.Sprintf("TABLE %s_frozen UNION ALL %s(%s < %d) IS NOT TRUE", table.Name, rows, column, to)
	t.compare(table)
}
