package rel

import (
	"slices"
	"strings"
)

// Ranking is a way to give rows their places, named after the function that does.
type Ranking string

// The rankings.
const (
	RowNumber Ranking = "row_number"
	Rank      Ranking = "rank"
	DenseRank Ranking = "dense_rank"
)

// Top keeps, for each key, the rows whose places in an order come after Offset and within Limit of it.
// It stands for LIMIT, DISTINCT ON, and a ranking that a condition cuts short.
type Top struct {
	node
	Input Node
	Keys  []*Column
	Order []Sort
	// Ranking is Rank for WITH TIES.
	Ranking Ranking
	// Offset and Limit may be nil. With Keys, a Place or DenseRank, there is a literal Limit and no Offset.
	Offset, Limit *Expr
	// Place, if set, is a new column for each row's place.
	Place *Column
}

// NewFirst keeps the first row of each key.
func NewFirst(input Node, keys []*Column, order []Sort) *Top {
	return With(&Top{Input: input, Keys: keys, Order: order, Ranking: RowNumber, Limit: Literal(1)}, input.Columns())
}

// KeepsOne tells whether at most one row of each key stays.
func (t *Top) KeepsOne() bool {
	limit, known := Count(t.Limit)
	return known && limit == 1 && t.Ranking == RowNumber
}

// Carried returns the columns that come from the input.
func (t *Top) Carried() []*Column { return Without(t.out, []*Column{t.Place}) }

// OrderBy is the clause that gives the rows of one key their places.
func (t *Top) OrderBy() string { return orderBy(t.terms()) }

// Backwards is OrderBy the other way round.
func (t *Top) Backwards() string {
	terms, own := t.terms()
	return orderBy(Each(terms, Sort.Reversed), own)
}

// terms are the Order's own, and then those that break its ties.
func (t *Top) terms() (terms []Sort, own int) {
	terms = WithinKeys(t.Order, t.Keys)
	if t.Ranking != RowNumber {
		return terms, len(terms)
	}
	return slices.Concat(terms, Ascending(Without(t.Carried(), Merge(t.Keys, Sorted(terms))))), len(terms)
}

// Clause prints OFFSET and LIMIT.
func (p *Printer) Clause(t *Top) string {
	var clauses []string
	if t.Offset != nil {
		clauses = append(clauses, "OFFSET "+p.Expr(t.Offset))
	}
	if t.Limit != nil && t.Ranking == RowNumber {
		clauses = append(clauses, "LIMIT "+p.Expr(t.Limit))
	} else if t.Limit != nil {
		clauses = append(clauses, "FETCH FIRST ("+p.Expr(t.Limit)+") ROWS WITH TIES")
	}
	return strings.Join(clauses, " ")
}

func (p *Printer) top(t *Top, rows Select) Select {
	switch {
	case t.Place == nil && len(t.Keys) == 0 && len(t.Order) == 0 && t.Ranking == RowNumber:
		rows.Tail = p.Clause(t)
	case t.Place == nil && len(t.Keys) == 0 && len(t.Order) > 0 && t.Ranking != DenseRank:
		rows.Tail = t.OrderBy() + "\n" + p.Clause(t)
	case t.Place == nil && t.KeepsOne():
		rows.Head = "DISTINCT ON (" + strings.Join(NamesOf(t.Keys), ", ") + ") "
		rows.Tail = OrderBy(slices.Concat(Ascending(t.Keys), WithinKeys(t.Order, t.Keys)), t.out)
	default:
		place := "mqtd_place"
		if t.Place != nil {
			place = t.Place.Name
		}
		rows = p.Extend(rows, Item{place, string(t.Ranking) + "() OVER " + PartitionBy(t.Keys, t.OrderBy())})
		rows = p.Where(rows, place+" <= "+p.Expr(t.Limit))
		rows.sealed = t.Place == nil
	}
	return rows
}

// CutRankings puts a Top beneath each Window whose rows a condition such as rank <= 10 cuts short,
// or in its place if it computes nothing else.
func CutRankings(root *Node) {
	Replace(root, func(n Node) Node {
		filter, ok := n.(*Filter)
		if !ok {
			return n
		}
		// Conditions stop sinking at the window, and those of a query in between stand in filters of their own.
		window, ok := filter.Input.(*Window)
		if !ok || len(window.Layers()) != 1 || len(Free(window)) > 0 {
			return n
		}
		for _, condition := range filter.Conditions {
			if top, implied := cutRanking(window, condition); top != nil {
				filter.Input = top
				if implied {
					filter.Conditions = slices.DeleteFunc(slices.Clone(filter.Conditions), func(c *Expr) bool { return c == condition })
				}
				if only, ok := top.(*Top); ok && !slices.Contains(Merge(filter.out, Uses(filter.Conditions...)), only.Place) {
					only.out, only.Place = only.Carried(), nil
				}
				break
			}
		}
		return n
	})
}

// cutRanking returns what can stand for a window under a condition, or nil, and whether its rows all meet the condition.
func cutRanking(window *Window, condition *Expr) (cut Node, implied bool) {
	column, limit, implied := upperBound(condition)
	i := slices.IndexFunc(window.Calls, func(call WindowCall) bool { return call.Column == column })
	if i < 0 {
		return nil, false
	}
	ranked := window.Calls[i]
	ranking, ok := ranked.Ranking()
	if !ok || slices.ContainsFunc(window.Calls, WindowCall.looksPastPeers) {
		return nil, false
	}
	top := With(&Top{Input: window.Input, Keys: window.Keys, Order: ranked.Order, Ranking: ranking, Limit: Literal(limit)}, window.Input.Columns())
	if ranking == RowNumber {
		top.Order = ranked.Sequence()
	}
	if len(window.Calls) == 1 {
		top.Place = column
		return With(top, top.out, []*Column{column}), implied
	}
	if ranking == RowNumber && slices.ContainsFunc(window.Calls, func(c WindowCall) bool { return c.IsFramed() && c.Frame.Unit != Rows }) {
		top.Ranking, top.Order = Rank, ranked.Order
	}
	window.Input = top
	return window, false
}

// IsFramed tells whether a call is known to see its frame and nothing else.
func (c WindowCall) IsFramed() bool {
	return c.IsAggregate || slices.Contains([]string{"first_value", "last_value", "nth_value"}, c.Function)
}

// Lag returns how many rows back a call of lag looks, or ahead for lead, if the query says.
func (c WindowCall) Lag() (int, bool) {
	if c.Function != "lag" && c.Function != "lead" {
		return 0, false
	} else if len(c.Arguments) == 1 {
		return 1, true
	}
	return Count(c.Arguments[1])
}

// looksPastPeers tells whether a row's result may depend on rows that rank after it.
func (c WindowCall) looksPastPeers() bool {
	_, ranks := c.Ranking()
	_, lags := c.Lag()
	return !ranks && (!lags || c.Function != "lag") && (!c.IsFramed() || c.Frame.End.Side == Following)
}

// upperBound finds the greatest place that a condition lets through, and tells whether it lets all lesser ones through.
func upperBound(condition *Expr) (column *Column, limit int, all bool) {
	if !condition.IsComparison() || !condition.isBuiltIn() {
		return nil, 0, false
	}
	operator, place, bound := condition.Operator, condition.Args[0], condition.Args[1]
	if place.Column == nil {
		operator, place, bound = strings.NewReplacer("<", ">", ">", "<").Replace(operator), bound, place
	}
	limit, known := Count(bound)
	if operator == "<" {
		limit--
	}
	if !known || limit < 1 || operator[0] == '>' {
		return nil, 0, false
	}
	return place.Column, limit, operator != "=" || limit == 1
}
