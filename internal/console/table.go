package console

import (
	"context"
	"net/http"
	"net/url"
	"slices"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/install"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/planner"
)

const chartedRuns, listedRuns = 60, 12

// tablePage is the page of one MQT.
type tablePage struct {
	*table
	Query    string
	Parts    []planner.Part
	Advice   []string
	Drawings []drawing
	// Runs are the last refreshes, newest first.
	Runs  []runRow
	Chart chart
}

type runRow struct{ catalog.Run }

// Seconds is how long it took.
func (r runRow) Seconds() float64 { return r.FinishedAt.Sub(r.StartedAt).Seconds() }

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
	for _, run := range runs[:min(len(runs), listedRuns)] {
		page.Runs = append(page.Runs, runRow{run})
	}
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
