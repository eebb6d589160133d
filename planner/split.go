package planner

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/mqtd/mqtd/planner/internal/parse"
	"github.com/mqtd/mqtd/planner/internal/rel"
	"github.com/mqtd/mqtd/planner/schema"
)

// A query over tables that are spread over shards is cut at one point. Beneath it, each shard has all that it
// needs, and maintains a query of its own. Above it, the coordinator maintains a query over what the shards store:
//
//	shard        sum(amount) by store over sales                 its rows are the shard's partial result
//	coordinator  sum(sum) by store over the partial results      it takes only their changes
//
// Both are ordinary plans. If nothing is left above the cut, the shards can hold the result itself.

// SplitRequest is a query to split. Its Request has neither Horizons nor InsertsOnly.
type SplitRequest struct {
	Request
	Keys DistributionKeys
	// ResultKeys are the positions, from 0, of the columns by which the result may be distributed.
	ResultKeys []int
	// ShardPrefix is the Prefix of the shards' plan, and ShardTable its Table.
	ShardPrefix, ShardTable string
	// Partials is a query for the partial results of all shards, with the columns of Split.ShardColumns.
	// A merge hardly ever runs it, and may then do so for each of many keys. So it should fail there, for the caller to recompute.
	Partials string
}

// Split is the plans of one query.
type Split struct {
	// Shard is what each shard runs. Its Code leaves out the alias views of its Sources, which name a shard's own tables.
	Shard        *Plan
	ShardColumns []schema.Column
	// ShardQuery and CoordinatorQuery are the two halves, for people to read.
	ShardQuery, CoordinatorQuery string
	// ResultKey is the position of the column by which the result is distributed, or -1 if it is on the coordinator.
	ResultKey int
	// Gathering are the plans through which the coordinator takes changes of the partial results, each from its only
	// source, and in this order. The last writes the result. One before it keeps a copy in which that can look rows up.
	Gathering []*Plan
	// halved is the operator that is cut in two, if one is.
	halved *partial
	// Whole describes all that is on the coordinator. It has no Sources, and its Parts and Advice include the shards'.
	Whole *Plan
}

// BuildSplit plans a query over shards. If it cannot be cut at one point, the error is an *Unsupported.
func BuildSplit(ctx context.Context, catalog schema.Catalog, request SplitRequest) (*Split, error) {
	query, err := translate(ctx, catalog, request.Request)
	if err != nil {
		return nil, err
	} else if query.WholeRows {
		return nil, &Unsupported{Reason: "it uses whole rows of a table whose rows are on other servers"}
	}
	split := &Split{ResultKey: -1, Whole: Recomputed(request.Request)}
	canonical := spell(query)
	place := request.Keys.place(query.Root, nil)
	if i := slices.IndexFunc(request.ResultKeys, func(i int) bool { return slices.Contains(place.keys, query.Columns[i]) }); i >= 0 {
		split.ResultKey, split.ShardColumns = request.ResultKeys[i], request.Columns
		err = split.planShard(ctx, catalog, request, query)
	} else {
		err = split.planHalves(ctx, catalog, request, query)
	}
	if err != nil {
		return nil, err
	}
	whole, shard := split.Whole, split.Shard
	whole.Parts = slices.Concat(partsAt(shard.Parts, "on each shard"), partsAt(whole.Parts, "on the coordinator"))
	whole.Advice, whole.Canonical, whole.Unordered, whole.Arbitrary = shard.Advice, canonical, query.Unordered, query.Arbitrary
	whole.Clock, whole.Ties = whole.Clock || shard.Clock, whole.Ties || shard.Ties
	return split, nil
}

func partsAt(parts []Part, where string) []Part {
	return rel.Each(parts, func(part Part) Part { return Part{part.What + ", " + where, part.Rule, part.How} })
}

// spell prints a query over the tables themselves.
func spell(query *parse.Query) string {
	p, names := &rel.Printer{Read: readTable}, parse.NewNames()
	output := rel.Each(query.Columns, func(c *rel.Column) *rel.Column { return names.Column(c.Name, c.Type) })
	return result(p, p.Select(query.Root), query.Columns, output).String()
}

func (s *Split) planShard(ctx context.Context, catalog schema.Catalog, request SplitRequest, query *parse.Query) (err error) {
	own := request.Request
	own.Prefix, own.Table, own.View, own.Columns = request.ShardPrefix, request.ShardTable, Schema+"."+request.ShardPrefix+"_query", s.ShardColumns
	s.ShardQuery = spell(query)
	if s.Shard, err = buildTranslated(ctx, catalog, own, query); err != nil {
		return err
	}
	s.Shard.Code = slices.Insert(withoutAliasViews(s.Shard, own), 0, "CREATE VIEW "+own.View+" AS\n"+s.Shard.Canonical)
	return nil
}

func withoutAliasViews(plan *Plan, request Request) []string {
	return slices.DeleteFunc(plan.Code, func(statement string) bool {
		return slices.ContainsFunc(plan.Sources, func(source Source) bool { return statement == source.viewSQL(request.View) })
	})
}

func (s *Split) planHalves(ctx context.Context, catalog schema.Catalog, request SplitRequest, query *parse.Query) error {
	lower, gathered, err := s.cutQuery(ctx, catalog, request.Keys, query)
	if err != nil {
		return err
	}
	s.ShardColumns, s.CoordinatorQuery = gathered.Relation.Columns, spell(query)
	scans := query.Scans
	query.Scans = []*rel.Scan{gathered}
	upper, err := buildTranslated(ctx, withoutIndexTrials{catalog}, request.Request, query)
	if err != nil {
		return err
	}
	if err := s.planShard(ctx, catalog, request, &parse.Query{Root: lower, Columns: gathered.All, Scans: scans, Names: query.Names}); err != nil {
		return err
	}
	whole := *upper
	s.Gathering, s.Whole, whole.Sources = []*Plan{upper}, &whole, nil
	rows := request.Partials
	var copying []string
	if s.needsCopy(upper) {
		if copying, err = s.keepCopy(ctx, catalog, request, gathered); err != nil {
			return err
		}
		rows = "TABLE " + Schema + "." + request.Prefix + "_partials"
	}
	whole.Code = slices.Concat(copying, overRows(upper, request.Request, rows))
	return nil
}

// needsCopy tells whether the upper plan reads the partial results in an everyday merge. Totals do that only when a NaN or an
// infinity leaves them, and a maximum when all its spares have left. It is cheaper to recompute the upper half then.
func (s *Split) needsCopy(upper *Plan) bool {
	isTotal := func(a rel.Aggregate) bool {
		return a.MayGiveZero || slices.Contains([]string{"min", "max", "bool_and", "bool_or", "every"}, a.Function)
	}
	// The parts of the GROUP BY come first.
	group := slices.IndexFunc(upper.Parts, func(part Part) bool { return part.Rule != InOrder })
	if s.halved.hasOnly(isTotal) && group >= 0 && upper.Parts[group].Rule == Accumulated && !upper.rereadsGroups {
		return false
	}
	return upper.reread[upper.Sources[0].View]
}

// overRows is the code of a plan whose only source is a query.
func overRows(plan *Plan, request Request, rows string) []string {
	source := plan.Sources[0]
	view := rel.Select{Items: rel.Each(source.Columns, SourceColumn.item), From: "(" + rows + ") AS partials"}
	return slices.Concat([]string{source.CreateChangeType(), "CREATE VIEW " + source.View + " AS\n" + view.String()}, withoutAliasViews(plan, request))
}

// keepCopy gives the coordinator a table of all partial results, with the indexes that the upper plan asks for. It returns the code that maintains it.
func (s *Split) keepCopy(ctx context.Context, catalog schema.Catalog, request SplitRequest, gathered *rel.Scan) ([]string, error) {
	own := Request{Prefix: request.Prefix + "_copy", Table: Schema + "." + request.Prefix + "_partials", Columns: s.ShardColumns}
	own.View = Schema + "." + own.Prefix + "_s1"
	scan := rel.With(&rel.Scan{Relation: gathered.Relation, Alias: gathered.Alias, All: gathered.All}, gathered.All)
	copying, err := buildTranslated(ctx, catalog, own, &parse.Query{Root: scan, Columns: scan.All, Scans: []*rel.Scan{scan}, Names: parse.NewNames()})
	if err != nil {
		return nil, err
	}
	whole := s.Whole
	s.Gathering, whole.Stores = slices.Insert(s.Gathering, 0, copying), append(whole.Stores, Store{Table: own.Table, Columns: s.ShardColumns})
	for _, index := range copying.Indexes {
		whole.Indexes = append(whole.Indexes, Index{index.Name, own.Table, index.Definition})
	}
	for i, advice := range whole.Advice {
		definition := strings.TrimPrefix(advice, "CREATE INDEX ON "+tableName(gathered)+" ")
		whole.Indexes = append(whole.Indexes, Index{"mqtd_" + request.Prefix + "_index_partials_" + strconv.Itoa(i+1), own.Table, definition})
	}
	return overRows(copying, own, request.Partials), nil
}

// withoutIndexTrials is for a source that is no table.
type withoutIndexTrials struct{ schema.Catalog }

func (withoutIndexTrials) CanIndex(context.Context, *schema.Relation, string) (bool, error) {
	return false, nil
}

// cutQuery takes what the shards can do out of a query, and leaves a scan of their partial results in its place.
func (s *Split) cutQuery(ctx context.Context, catalog schema.Catalog, keys DistributionKeys, query *parse.Query) (lower rel.Node, gathered *rel.Scan, err error) {
	places, readers, reason := keys.findCut(&query.Root, func(rel.Node) bool { return true })
	if reason != "" {
		// Of several operators over one input, as in grouping sets, the shards may be able to work out only some.
		var still string
		if places, readers, still = keys.findCut(&query.Root, isShared); still != "" {
			return nil, nil, &Unsupported{Reason: reason}
		}
	}
	lower = *places[0]
	h := halver{names: query.Names, keys: keys.place(lower, nil).keys, typeOf: func(e *rel.Expr) schema.Type {
		types, failure := parse.Types(ctx, catalog, e)
		if err = cmp.Or(err, parse.Refused(failure)); failure != nil {
			return schema.Type{}
		}
		return types[0]
	}}
	var halved *partial
	if len(readers) == 1 {
		halved = h.halve(readers[0])
	}
	if halved != nil {
		lower, s.halved = halved.lower, halved
	}
	if len(lower.Columns()) == 0 {
		one := rel.Verbatim("1")
		lower = rel.NewMap(lower, rel.Def{Column: query.Names.Column("one", h.typeOf(one)), Expr: one})
	}
	columns := lower.Columns()
	relation := &schema.Relation{Schema: Schema, Name: "the shards' results", Columns: rel.Each(columns, func(c *rel.Column) rel.Column { return *c })}
	gathered = rel.With(&rel.Scan{Relation: relation, Alias: query.Names.New("partials"), All: columns}, columns)
	if halved == nil {
		for _, place := range places {
			*place = gathered
		}
		return lower, gathered, err
	}
	rel.Replace(&query.Root, func(n rel.Node) rel.Node {
		if n == readers[0] {
			return halved.upper(gathered)
		}
		return n
	})
	return lower, gathered, err
}

func isShared(n rel.Node) bool {
	_, shared := n.(*rel.Shared)
	return shared
}

// findCut finds, among some operators, the highest that the shards can work out, the places that hold it,
// and the operators that read it. Nothing else may read a table. If that is not so, it says why.
func (d DistributionKeys) findCut(root *rel.Node, may func(rel.Node) bool) (places []*rel.Node, readers []rel.Node, reason string) {
	seen := map[*rel.Node]bool{}
	var visit func(place *rel.Node, reader rel.Node)
	visit = func(place *rel.Node, reader rel.Node) {
		if seen[place] {
			return
		}
		seen[place] = true
		n := *place
		_, isScan := n.(*rel.Scan)
		switch isPart := may(n) && len(rel.Free(n)) == 0 && d.place(n, nil).share == sharePart; {
		case isPart && len(places) > 0 && *places[0] != n:
			reason = "it brings rows of distributed tables together other than by their distribution columns"
		case isPart:
			if places = append(places, place); reader != nil {
				readers = append(readers, reader)
			}
		case isScan:
			reason = cmp.Or(reason, "it needs a reference table together with the rows of all shards, and not with those of each on its own")
		default:
			for _, input := range rel.Inputs(n) {
				visit(input, n)
			}
		}
	}
	if visit(root, nil); len(places) == 0 {
		reason = cmp.Or(reason, "it reads no distributed table")
	}
	return places, readers, reason
}

// AliasQuery selects what a source's alias view shows from a table of the same columns.
func (s Source) AliasQuery(table string) string {
	return rel.Select{Items: rel.Each(s.Columns, SourceColumn.item), From: table}.String()
}

// Declarations lists the columns of a source's alias view with their types.
func (s Source) Declarations() []string {
	return rel.Each(s.Columns, func(c SourceColumn) string { return c.As + " " + c.Type.Declaration() })
}
