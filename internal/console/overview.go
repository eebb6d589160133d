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

// A graph of more than mostDrawn is too tangled to read, so only the first of them are drawn unless all are asked for.
const mostDrawn, firstDrawn = 40, 12

// overview is the first page. Search and State narrow it down.
type overview struct {
	Search, State string
	Total         int
	Counts        []stateCount
	Tables        []*table
	Feeds         []feedRow
	Drawings      []drawing
	// Drawn is set if the graph has only the first of those listed, and WholeGraph then links to all.
	Drawn      int
	WholeGraph string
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
	if len(shown) > mostDrawn && !query.Has("whole") {
		query.Set("whole", "yes")
		shown, o.Drawn, o.WholeGraph = shown[:firstDrawn], firstDrawn, "./?"+query.Encode()
	}
	g := newGraph(s)
	o.Drawings = draw(g.withInputs(g.named(shown)))
	return view{Title: "Overview", Overview: o}, nil
}
