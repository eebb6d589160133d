package console

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"slices"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/install"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/planner"
)

const chartedRuns, listedRuns, listedSteps = 60, 12, 8

// tablePage is the page of one MQT.
type tablePage struct {
	*table
	Query    string
	Parts    []planner.Part
	Advice   []string
	Drawings []drawing
	// Runs are the last refreshes, newest first.
	Runs  []catalog.RecordedRun
	Chart chart
	// Steps are the costliest in the charted refreshes.
	Steps []stepTotal
}

func (c *console) table(ctx context.Context, db *pg.DB, s *snapshot, query url.Values) (view, error) {
	name := query.Get("name")
	i := slices.IndexFunc(s.tables, func(t *table) bool { return t.Name == name })
	if i < 0 {
		return view{Title: "No such MQT", Problem: "There is no MQT named " + name + ". It may have been renamed or dropped.", status: http.StatusNotFound}, nil
	}
	m := s.tables[i].mqt
	description, err := catalog.Describe(ctx, db, m.ID)
	if err != nil {
		return view{}, err
	}
	runs, err := catalog.Runs(ctx, db, catalog.MQTs{m}, chartedRuns)
	if err != nil {
		return view{}, err
	}
	g := newGraph(s)
	own := g.named([]string{name}).where(func(n *node) bool { return !n.isFeed })[0]
	page := &tablePage{table: s.tables[i], Query: m.Query, Parts: description.Parts, Drawings: draw(g.around(own))}
	page.Runs, page.Steps = runs[:min(len(runs), listedRuns)], costliestSteps(runs)
	if page.Chart, err = chartOf(runs); err != nil {
		return view{}, err
	}
	page.Advice, err = c.advice.get(ctx, name+m.Query, func() ([]string, error) {
		limited, cancel := context.WithTimeout(ctx, readTime/5)
		defer cancel()
		if advice, err := install.MissingIndexes(limited, db, m); err == nil {
			return advice, nil
		}
		return description.Advice, nil // A source is locked, or has changed. The advice given at creation stands.
	})
	return view{Title: name, Table: page}, err
}

// AdvisesByHand tells whether some of the advice is beyond --create-indexes.
func (p *tablePage) AdvisesByHand() bool {
	_, byHand := install.SplitAdvice(p.Advice)
	return len(byHand) > 0
}

// stepTotal is a step, summed up over several refreshes.
type stepTotal struct {
	Step          string
	Times         int
	Seconds, Rows float64
	// Percent is its share of the time of all steps.
	Percent float64
}

// Mean divides one of its sums by the times that it ran.
func (t stepTotal) Mean(sum float64) float64 { return sum / float64(t.Times) }

func costliestSteps(runs []catalog.RecordedRun) (totals []stepTotal) {
	var allSeconds float64
	for _, run := range runs {
		for _, step := range run.Steps {
			i := slices.IndexFunc(totals, func(t stepTotal) bool { return t.Step == step.Step })
			if i < 0 {
				i, totals = len(totals), append(totals, stepTotal{Step: step.Step})
			}
			totals[i].Times++
			totals[i].Seconds += step.Milliseconds / 1000
			totals[i].Rows += float64(*cmp.Or(step.Rows, new(int64)))
			allSeconds += step.Milliseconds / 1000
		}
	}
	for i := range totals {
		totals[i].Percent = 100 * totals[i].Seconds / allSeconds
	}
	slices.SortStableFunc(totals, func(a, b stepTotal) int { return cmp.Compare(b.Seconds, a.Seconds) })
	return totals[:min(len(totals), listedSteps)]
}
