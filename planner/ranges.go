package planner

import (
	"slices"
	"strings"

	"github.com/mqtd/mqtd/planner/internal/parse"
	"github.com/mqtd/mqtd/planner/internal/rel"
)

// The PL/pgSQL variables that a RangeRebuild reads.
const (
	// LostRange has the bounds of the partitions that went, as the texts low and high. High is outside, and NULL stands for none.
	LostRange  = "mqtd_lost"
	lowestKey  = "mqtd_lowest"
	highestKey = "mqtd_highest"
)

// RangeRebuild makes up for partitions that have left a source, where a column of the result follows from the
// one that the source is partitioned by. Their rows can have reached only a range R of that column:
//
//	stores′ = σ(R)(recomputed) + σ(not R)(stores + changes)
//
// What a merge makes of R is wrong, as it has not seen those rows go. The rest of it is right.
type RangeRebuild struct {
	// Source is a position in Plan.Sources.
	Source int
	// Declarations follow that of LostRange.
	Declarations string
	// Statement recomputes R. It must share its snapshot with the merge.
	Statement
	// Outside is an expression for a Changeset without its rows in R.
	Outside func(changeset string) string
}

// defineRangeRebuild sets Plan.RangeRebuild, if the plan has that shape.
func (b *builder) defineRangeRebuild(query *parse.Query) {
	for i := 0; i < len(query.Columns) && b.plan.RangeRebuild == nil && !b.request.InsertsOnly; i++ {
		stops, passed := sink(&query.Root, Horizon{Key: ColumnAlias(i), Operator: "<"}.over(query.Columns))
		keys := map[*store]*rel.Expr{b.plan.Output.store: rel.Ref(b.plan.Output.store.columns[i])}
		for _, f := range passed {
			keys[b.stores[f.node]] = f.cut.key
		}
		// A row must not replace one on the other side of the range's edge.
		output := b.plan.Output.store
		crosses := output.pairsByKeys && !slices.Contains(output.keys, output.columns[i])
		if crosses || slices.ContainsFunc(b.writtenStores(), func(s *store) bool { return keys[s] == nil }) {
			continue
		}
		for _, stop := range stops {
			if r, found := b.rangeAt(stop, stops, query.Columns[i]); found {
				b.plan.RangeRebuild = b.rangeRebuild(query, r, stops, keys)
				break
			}
		}
	}
}

// keyRange is how a range of a scan's column bears on the result's key.
type keyRange struct {
	scan *rel.Scan
	// declarations give the ends of R, and implied holds for the scan's rows that reach it.
	declarations string
	implied      []*rel.Expr
}

// rangeAt looks for a source whose every row passes the filter, and is tested there by the column that it is partitioned by.
func (b *builder) rangeAt(stop arrival, stops []arrival, key *rel.Column) (r keyRange, found bool) {
	scan, isScan := (*stop.place).(*rel.Scan)
	used := stop.cut.uses()
	if !isScan || scan.Only || len(used) != 1 || !slices.Contains(scan.All, used[0]) || sourceNames(scan, used)[0] != scan.Relation.RangeKey {
		return r, false
	}
	for other := range b.scans {
		if other != scan && other.Relation.OID == scan.Relation.OID {
			return r, false
		}
	}
	if !stop.fromAll || slices.ContainsFunc(stops, func(other arrival) bool {
		return *other.place == rel.Node(scan) && !rel.Same(other.cut.key, stop.cut.key)
	}) {
		return r, false
	}
	column, low, high := used[0], LostRange+".low", LostRange+".high"
	declare := func(typeName, lowest, highest string) string {
		return lowestKey + " " + typeName + " := " + lowest + ";\n" + highestKey + " " + typeName + " := " + highest + ";"
	}
	if stop.cut.key.Column != nil && isInteger(column) {
		return keyRange{scan: scan, declarations: declare("bigint",
			"coalesce("+low+", '-9223372036854775808')::bigint", "coalesce("+high+"::bigint - 1, 9223372036854775807)")}, true
	}
	crossing, found := stop.cut.crossing()
	if !found {
		return r, false
	}
	// Around a change of the clocks or the end of a month, a later time can get an earlier key.
	var slack []string
	if stop.cut.key.Column == nil {
		slack = append(monthSlack(crossing.Shifts), zoneSlack)
	}
	if len(crossing.Shifts) > 0 {
		slack = append(slack, "interval '2 days'")
	}
	moved := func(time, sign string, margins ...[]string) string {
		return strings.Join(append([]string{time}, slices.Concat(margins...)...), " "+sign+" ")
	}
	keyOf := func(time string) string {
		value := rel.Verbatim("(" + time + ")::" + column.Type.Base)
		return b.printer.Expr(substituted([]*rel.Expr{stop.cut.key}, map[*rel.Column]*rel.Expr{column: value})[0])
	}
	shifted := func(variable string) string { return strings.Join(append([]string{variable}, crossing.Shifts...), " ") }
	return keyRange{
		scan: scan,
		declarations: declare(key.Type.Name,
			keyOf(moved("coalesce("+low+", '-infinity')::"+column.Type.Base, "-", slack)),
			keyOf(moved("coalesce("+high+", 'infinity')::"+column.Type.Base+" - interval '1 microsecond'", "+", slack))),
		implied: []*rel.Expr{
			rel.Format("(? >= ?)", rel.Ref(column), rel.Verbatim(moved(shifted(lowestKey), "-", slack))),
			rel.Format("(? <= ?)", rel.Ref(column), rel.Verbatim(moved(shifted(highestKey), "+", slack, crossing.Spans))),
		},
	}, true
}

func inRange(key *rel.Expr) *rel.Expr {
	return rel.Format("(? BETWEEN "+lowestKey+" AND "+highestKey+")", key)
}

func (b *builder) rangeRebuild(query *parse.Query, r keyRange, stops []arrival, keys map[*store]*rel.Expr) *RangeRebuild {
	// The filters are for this statement alone.
	for _, stop := range stops {
		unfiltered, conditions := *stop.place, []*rel.Expr{inRange(stop.cut.key)}
		if unfiltered == rel.Node(r.scan) {
			conditions = append(conditions, r.implied...)
		}
		*stop.place = rel.NewFilter(unfiltered, conditions)
		defer func() { *stop.place = unfiltered }()
	}
	source := b.scans[r.scan]
	return &RangeRebuild{
		Source:       slices.IndexFunc(b.plan.Sources, func(other Source) bool { return other.Name == source.Name }),
		Declarations: r.declarations,
		Statement: b.afresh(query, []string{}, func(p *rel.Printer, s *store, fresh rel.Select, prefix string) Statement {
			stored := s.rows()
			stored.Where = []string{p.Expr(inRange(keys[s]))}
			return s.replace(p, stored, fresh, prefix)
		}),
		Outside: func(changeset string) string {
			arrays := rel.Each(b.writtenStores(), func(s *store) string {
				return "ARRAY(SELECT mqtd_change FROM unnest((" + changeset + ")." + changesetField(s.changes.Variable) + ") AS mqtd_change WHERE " +
					b.printer.Expr(inRange(keys[s])) + " IS NOT TRUE)"
			})
			return "ROW(\n  " + strings.Join(append(arrays, "true", "NULL"), ",\n  ") + "\n)::" + b.plan.Changeset
		},
	}
}
