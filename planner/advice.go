package planner

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner/internal/parse"
	"github.com/mqtd/mqtd/planner/internal/rel"
	"github.com/mqtd/mqtd/planner/schema"
)

// sourceLookup is a way in which steps look a source's rows up: by keys, among the rows that meet filters.
type sourceLookup struct {
	scan          *rel.Scan
	keys, filters []*rel.Expr
}

// noteLookups follows a lookup down to the sources that it reads.
func (b *builder) noteLookups(n rel.Node, keys, filters []*rel.Expr) {
	keys, _ = rel.Split(keys, func(key *rel.Expr) bool {
		return len(rel.Uses(key)) > 0 && rel.Within(rel.Uses(key), n.Columns()) && len(key.Subqueries()) == 0
	})
	if len(keys) == 0 {
		return
	}
	switch n := n.(type) {
	case *rel.Scan:
		b.sourceLookups = append(b.sourceLookups, sourceLookup{n, keys, filters})
	case *rel.Filter:
		b.noteLookups(n.Input, keys, slices.Concat(filters, n.Conditions))
	case *rel.Map:
		values := definitionsOf(n)
		b.noteLookups(n.Input, substituted(keys, values), substituted(filters, values))
	case *rel.Union:
		for _, arm := range n.Arms {
			b.noteLookups(arm.Input, substituted(keys, arm.Values), nil)
		}
	default:
		// An operator that keeps its rows answers from its store.
		if !slices.ContainsFunc(rel.Origins(n, rel.Uses(keys...)), func(origin rel.Origin) bool { return origin.Node == n }) {
			for _, input := range rel.Inputs(n) {
				b.noteLookups(*input, keys, nil)
			}
		}
	}
}

func substituted(exprs []*rel.Expr, values map[*rel.Column]*rel.Expr) []*rel.Expr {
	return rel.Each(exprs, func(e *rel.Expr) *rel.Expr {
		return e.Rewrite(func(part *rel.Expr) *rel.Expr { return values[part.Column] })
	})
}

// advise names an index for each lookup that has none, and that one could serve.
func (b *builder) advise(ctx context.Context, catalog schema.Catalog) error {
	for _, l := range b.sourceLookups {
		indexes, err := parse.Indexes(ctx, catalog, l.scan)
		if err != nil {
			return err
		}
		if l.scan.Relation.IsRealtime || slices.ContainsFunc(indexes, l.isServedBy) {
			continue
		}
		var terms []string
		for _, key := range l.keys {
			term, usable := l.term(key), true
			if withoutRelabelling(key).Column == nil {
				if usable, err = catalog.CanIndex(ctx, l.scan.Relation, term); err != nil {
					return err
				}
			}
			if usable && !slices.Contains(terms, term) {
				terms = append(terms, term)
			}
		}
		advice := "CREATE INDEX ON " + sqltext.Ident(l.scan.Relation.Schema, l.scan.Relation.Name) + " (" + strings.Join(terms, ", ") + ")"
		if len(terms) > 0 && !slices.Contains(b.plan.Advice, advice) {
			b.plan.Advice = append(b.plan.Advice, advice)
		}
	}
	return nil
}

// isServedBy tells whether an index starts with one of the keys, and holds every row that is wanted.
func (l sourceLookup) isServedBy(index parse.Index) bool {
	known := rel.Each(l.filters, l.spell)
	for _, key := range l.keys {
		known = append(known, "("+l.spell(withoutRelabelling(key))+" IS NOT NULL)")
	}
	isUnknown := func(condition *rel.Expr) bool { return !slices.Contains(known, l.spell(condition)) }
	return slices.Contains(rel.Each(l.keys, l.term), l.term(index.Key)) && !slices.ContainsFunc(index.Conditions, isUnknown)
}

// term spells a key as CREATE INDEX takes it.
func (l sourceLookup) term(key *rel.Expr) string {
	if key = withoutRelabelling(key); key.Column != nil {
		return l.spell(key)
	}
	return "(" + l.spell(key) + ")"
}

// spell prints an expression with the source's own names for its columns.
func (l sourceLookup) spell(e *rel.Expr) string {
	if len(e.Subqueries()) > 0 {
		return "" // No index has one.
	}
	names := map[*rel.Column]*rel.Expr{}
	for i, column := range l.scan.All {
		names[column] = rel.Verbatim(sqltext.Ident(l.scan.Relation.Columns[i].Name))
	}
	return new(rel.Printer).Expr(substituted([]*rel.Expr{e}, names)[0])
}

var bareCast = regexp.MustCompile(`^\(?\)?::([\w."]+)\)?$`)

// withoutRelabelling strips the casts that change no value, and so keep a column's index usable:
// that of a varchar to text, and that of a domain to its base type.
func withoutRelabelling(e *rel.Expr) *rel.Expr {
	cast := bareCast.FindStringSubmatch(strings.Join(e.Text, ""))
	if cast == nil || len(e.Args) != 1 {
		return e
	}
	if inner := withoutRelabelling(e.Args[0]); inner.Column != nil {
		to, of := parse.BuiltInType(cast[1]), inner.Column.Type
		if to == of.Base || cast[1] == of.Name || to == "text" && of.Base == "varchar" {
			return inner
		}
	}
	return e
}
