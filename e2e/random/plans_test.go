package random

import (
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/mqtd/mqtd/internal/casefile"
	"github.com/mqtd/mqtd/internal/plannertest"
	"github.com/mqtd/mqtd/planner"
)

// Each plan that a connection holds slows down its DDL, so a check has few, and a connection of its own.
const plansPerCheck = 10

// A real-time read leaves its changes to the next round.
var modes = []casefile.Mode{casefile.Commit, casefile.Immediate, casefile.Realtime, casefile.Deferred}

// TestRandomPlans is TestRandomQueries for the planner alone. That makes it the quicker of the two, and lets
// it move the clock at will and draw tiny budgets, under which joins stream and merges give way to rebuilds.
// Each query takes a round of changes in each mode's way.
//
//	go test ./e2e/random -run TestRandomPlans -rapid.checks 10000 -timeout 0
func TestRandomPlans(t *testing.T) {
	shortByDefault(t)
	db := plannertest.NewDB(t)
	db.Exec(t, "CREATE EXTENSION citext")
	checks, merges, overruns := 0, 0, 0
	rapid.Check(t, func(r *rapid.T) {
		// Each check is rolled back, which leaves its objects' rows dead in the catalogs.
		if checks++; checks%40 == 0 {
			db.Exec(t, "VACUUM")
		}
		g, session := &generator{t: r, drawsKeys: true}, plannertest.Begin(r, db.Connect(check{t, r}))
		subject := g.subject()
		number := func(query string) int { return session.Number(r, query) }
		session.Exec(r, "SET LOCAL TimeZone = '"+g.pick("UTC", "America/New_York", "Pacific/Kiritimati")+"'; "+subject.schema())
		session.SetClock(r, g.pick(times...))
		var queries []string
		var tables []*plannertest.Table
		for range plansPerCheck {
			query := subject.smallQuery(number)
			if g.upTo(3) == 3 {
				query = g.reshape(query, number)
			}
			session.Streams = g.upTo(1) == 1
			queries, tables = append(queries, query), append(tables, session.Create(r, query))
		}
		session.Exec(r, g.keyRemoval)
		for round := range max(subject.rounds(), len(modes)) {
			mode, changes := modes[round%len(modes)], subject.changes()
			if mode == casefile.Immediate {
				changes = changes[:1]
			} else {
				changes = append(changes, subject.changes()...)
			}
			session.Exec(r, strings.Join(changes, "; "))
			session.SetClock(r, g.pick(times...))
			for i, table := range tables {
				merge := table.MergeAsWriter
				switch {
				case number(countUpTo(queries[i], maxGrownRows)) > maxGrownRows:
					continue
				case mode == casefile.Realtime:
					table.AssertReadsRight(r)
					continue
				case mode == casefile.Deferred:
					merge = table.MergeAsRefresh
				}
				if merges++; merge(r, g.budget()) != nil {
					overruns++
					table.Rebuild(r)
				}
				table.AssertRight(r)
			}
		}
	})
	t.Logf("%d queries; %d of %d merges outran their budgets", checks*plansPerCheck, overruns, merges)
}

// reshape moves, repeats and drops a query's columns, which changes how a result lines up with the state beneath it.
func (g *generator) reshape(query string, number func(sql string) int) string {
	names := make([]string, number(`
		SELECT count(*) FROM (SELECT q.* FROM (SELECT) AS one LEFT JOIN (`+query+`) AS q ON false) AS nulls, json_object_keys(to_json(nulls))`))
	for i := range names {
		names[i] = "column" + strconv.Itoa(i)
	}
	shown := rapid.Permutation(names).Draw(g.t, "columns")
	shown[0] += ", " + g.pick(names...) + " AS again"
	if len(shown) > 1 && g.upTo(2) == 2 {
		shown = shown[:len(shown)-1]
	}
	return "SELECT " + strings.Join(shown, ", ") + " FROM (" + query + ") AS q (" + strings.Join(names, ", ") + ")"
}

// budget is none, half of the time.
func (g *generator) budget() planner.Budget {
	switch g.upTo(5) {
	case 3:
		return planner.Budget{Rows: g.pick("8", "4", "16", "1")}
	case 4:
		return planner.Budget{Bytes: g.pick("2000", "1000", "4000", "300")}
	case 5:
		return planner.Budget{Rows: g.pick("8", "30"), Reads: g.pick("10", "3", "40", "0")}
	}
	return planner.Budget{}
}
