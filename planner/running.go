package planner

import (
	"slices"
	"strconv"
	"strings"

	"github.com/mqtd/mqtd/planner/internal/rel"
)

// running is a call that depends on all earlier rows, but only through one value.
type running struct {
	rel.WindowCall
	// carry is the column that holds that value, as it stands after a row and its peers. It is stored, unless countsRows.
	carry *rel.Column
}

// countsRows tells whether the carry is the number of rows so far, which follows from the call's own results.
func (r running) countsRows() bool { return r.Function == "rank" || r.Function == "row_number" }

// withCounts adds the carries that count rows to seeds, each of which is the last row of its position.
func (w *sliding) withCounts(p *rel.Printer, s *store, seeds rel.Select) rel.Select {
	own, counts := []rel.Item{item("mqtd_at", w.position.value())}, []rel.Item(nil)
	for _, call := range w.running {
		if !call.countsRows() {
			continue
		}
		place, seedPlace := call.Column.Name, "mqtd_seed_"+call.Column.Name
		peers := rel.Select{Items: []rel.Item{item("mqtd_count", "max("+place+")")}, From: s.rows().From}
		peers.Where = append(w.ofKey(), w.position.value()+" = mqtd_at")
		if call.Function == "rank" {
			peers.Items[0].SQL, peers.Where = seedPlace+" - 1 + count(*)", append(peers.Where, place+" = "+seedPlace)
		}
		own, counts = append(own, item(seedPlace, place)), append(counts, item(call.carry.Name, parens(peers)))
	}
	if counts == nil {
		return seeds
	}
	return p.Extend(p.Extend(seeds, own...), counts...)
}

// operand is what a row gives to an aggregate: NULL if it gives nothing, and 1 if it is counted.
func (r running) operand() *rel.Expr {
	value := rel.Verbatim("1")
	if len(r.Arguments) > 0 {
		if value = r.Arguments[0]; r.Function == "count" {
			value = rel.Format("nullif(num_nonnulls(?), 0)", value)
		}
	}
	if r.Filter != nil {
		return rel.Format(filtered, r.Filter, value)
	}
	return value
}

// resumed is the call over the rows that are recomputed, after one seed row that holds the carry of all before them.
func (r running) resumed(keys []*rel.Column) *rel.Expr {
	over := func(call *rel.Expr) *rel.Expr {
		other := r.WindowCall
		other.Expr, other.CastTo = call, nil
		return other.Over(keys)
	}
	carry := rel.Ref(r.carry)
	if _, ranks := r.Ranking(); ranks {
		r.Frame = rel.DefaultFrame
		return rel.Format("? + coalesce(? - 1, 0)", over(r.Expr), over(rel.Format("first_value(?)", carry)))
	}
	value := rel.Format("CASE WHEN mqtd_seed THEN ? ELSE ? END", carry, r.operand())
	if r.Function == "count" {
		return rel.Format("coalesce(?, 0)::bigint", over(rel.Format("sum(?)", value)))
	}
	return rel.Cast(over(rel.Format(r.Function+"(?)", value)), r.Column.Type)
}

// unsettled adds mqtd_unsettled to changes: whether the running calls may differ all the way to the next change.
// Where they do not, they differ no further than mqtd_settles.
func (w *sliding) unsettled(p *rel.Printer, s *store, changes rel.Select) rel.Select {
	soFar := " OVER " + w.byPosition()
	var doubts, outdone []string
	var bests []rel.Item
	for i, call := range w.running {
		x := p.Expr(call.operand())
		switch beats := call.beats(); {
		case call.Function == "dense_rank":
			changes, doubts = w.countPeers(p, s, changes), append(doubts, "sum(mqtd_ranks_gained)"+soFar+" <> 0")
		case beats != "":
			// From a row whose extreme lies beyond all that came and went so far, the extremes stay.
			for _, way := range [][2]string{{"came", "mqtd_weight > 0"}, {"went", "mqtd_weight < 0"}} {
				best, beyond := "mqtd_"+way[0]+"_"+strconv.Itoa(i+1), beats
				if way[0] == "came" && call.Column.Type.EqualMeansIdentical {
					beyond += "="
				}
				bests = append(bests, item(best, call.Function+"("+x+") FILTER (WHERE "+way[1]+")"+soFar))
				outdone = append(outdone, "("+best+" IS NULL OR mqtd_stored."+call.carry.Name+" "+beyond+" "+best+")")
			}
		default:
			for _, trace := range call.traces() {
				if doubt := "sum(mqtd_weight * " + p.Expr(trace) + ")" + soFar + " <> 0"; !slices.Contains(doubts, doubt) {
					doubts = append(doubts, doubt)
				}
			}
		}
	}
	unsettled := "false"
	if doubts != nil {
		unsettled = "(" + strings.Join(doubts, "\n  OR ") + ") IS TRUE"
	}
	if outdone == nil {
		return p.Extend(changes, item("mqtd_unsettled", unsettled), item("mqtd_settles", "mqtd_at"))
	}

	on, names := w.position, changes.Names()
	changes = p.Extend(changes, append(bests, item("mqtd_displaced", unsettled), item("mqtd_next", "lead(mqtd_at, 1, "+on.end()+")"+soFar))...)
	first := rel.Select{Items: []rel.Item{item("mqtd_outdone", on.value())}, From: s.rows().From, Tail: "ORDER BY " + on.sorted("1") + "\nLIMIT 1"}
	first.Where = slices.Concat(w.ofKey(), []string{on.between("mqtd_at", "mqtd_next"), on.after(on.value(), "mqtd_at")}, outdone)
	changes = p.Lateral(rel.Left, changes, p.Nest(first.String()).From)
	changes.Items = append(rel.Pass(names...), item("mqtd_unsettled", "mqtd_displaced OR mqtd_outdone IS NULL"), item("mqtd_settles", "coalesce(mqtd_outdone, mqtd_at)"))
	return changes
}

// beats is the operator by which a running extreme moves, or empty for any other call.
func (r running) beats() string {
	return map[string]string{"max": ">", "bool_or": ">", "min": "<", "bool_and": "<", "every": "<"}[r.Function]
}

// countPeers adds mqtd_ranks_gained to changes, which adds up to 1 over peers that are new, and to -1 over those that all went.
func (w *sliding) countPeers(p *rel.Printer, s *store, changes rel.Select) rel.Select {
	if slices.Contains(changes.Names(), "mqtd_ranks_gained") {
		return changes
	}
	i := slices.IndexFunc(w.running, func(call running) bool { return call.Function == "dense_rank" })
	order, names := rel.Sorted(w.running[i].Order), changes.Names()
	peers := " OVER " + rel.PartitionBy(rel.Merge(w.Keys, order))
	changes = p.Extend(changes, item("mqtd_net", "sum(mqtd_weight)"+peers), item("mqtd_leads", "row_number()"+peers+" = 1"))

	stored := s.rows().Only()
	stored.Where = append(w.ofKey(), w.position.value()+" = mqtd_at", sameValues(order, qualify("mqtd_stored", order), qualify("mqtd_change", order)))
	stored.Tail = "LIMIT abs(mqtd_net) + 1"
	gained := selecting(p, stored, nil, item("mqtd_gained", "(count(*) + mqtd_net > 0)::integer - (count(*) > 0)::integer"))
	return rel.Select{
		Items: append(rel.Pass(names...), item("mqtd_ranks_gained", "CASE WHEN mqtd_leads THEN "+parens(gained)+" ELSE 0 END")),
		From:  parens(changes) + " AS mqtd_change",
	}
}

// traces are numbers that a row gives. Where those of all changes so far add up to nothing, the later rows keep their results.
func (r running) traces() []*rel.Expr {
	x := r.operand()
	switch {
	case r.Function == "count" || r.Function == "row_number" || r.Function == "rank":
		return []*rel.Expr{x}
	case r.Function == "sum" && (r.Column.Type.Base == "int8" || r.Column.Type.Base == "numeric"):
		// The second counts the values of each scale, as those decide the sum's.
		return []*rel.Expr{rel.Format("(?)::numeric", x), rel.Format("('1e' || 10 * scale((?)::numeric))::numeric", x)}
	}
	// Otherwise only changes that leave the values and their order as they were are known to cancel.
	return []*rel.Expr{rel.Joined("hashtextextended(ROW(", ", ", `)::text COLLATE "C", 0)::numeric`, append(rel.Refs(rel.Sorted(r.Sequence())), x))}
}
