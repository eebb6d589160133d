package console

import (
	"cmp"
	"context"
	"net/url"
	"slices"
	"strings"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/pg"
)

// overview is the first page. Search and State narrow it down.
type overview struct {
	Search, State string
	Total         int
	Counts        []stateCount
	Tables        []*table
	Feeds         []feedRow
	Drawings      []drawing
	// The sizes are those of all MQTs. Logs are left out, as MQTs may share them.
	TableBytes, StateBytes *int64
}

type stateCount struct {
	State, Tone string
	Count       int
}

type feedRow struct {
	catalog.FeedStatus
	Tone string
}

func (c *console) overview(_ context.Context, _ *pg.DB, s *snapshot, query url.Values) (view, error) {
	o := &overview{Search: query.Get("q"), State: query.Get("state"), Total: len(s.tables), TableBytes: new(int64), StateBytes: new(int64)}
	var shown []string
	isShown := func(name, state string) bool {
		matches := strings.Contains(strings.ToLower(name), strings.ToLower(o.Search)) && cmp.Or(o.State, state) == state
		if matches {
			shown = append(shown, name)
		}
		return matches
	}
	counts := map[string]int{}
	for _, t := range s.tables {
		counts[t.State]++
		*o.TableBytes += *cmp.Or(t.TableBytes, new(int64))
		*o.StateBytes += *cmp.Or(t.StateBytes, new(int64))
		if isShown(t.Name, t.State) {
			o.Tables = append(o.Tables, t)
		}
	}
	for state, count := range counts {
		o.Counts = append(o.Counts, stateCount{state, tone(state), count})
	}
	slices.SortFunc(o.Counts, func(a, b stateCount) int {
		return cmp.Or(cmp.Compare(urgency(b.State), urgency(a.State)), cmp.Compare(a.State, b.State))
	})
	for _, f := range s.feeds {
		if isShown(f.Name, f.State) {
			o.Feeds = append(o.Feeds, feedRow{f, tone(f.State)})
		}
	}
	g := newGraph(s)
	o.Drawings = draw(g.withInputs(g.named(shown)))
	return view{Title: "Overview", Overview: o}, nil
}
