package planner

import (
	"slices"

	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner/internal/parse"
	"github.com/mqtd/mqtd/planner/internal/rel"
)

// inResult stands for the table of an operator whose rows the result shows just as they are stored, as in
//
//	SELECT store, count(*) FROM sales GROUP BY store
//
// The operator reads the result through a view, and its changes are the result's. So nothing is kept or written twice.
type inResult struct {
	table string
	// shown holds the store's column for each of the result's, and names the result's own, quoted.
	shown []*rel.Column
	names []string
}

// findUppermost notes the operator, if there is one, whose columns are the query's under other names.
// Frozen rows and those of an inserts-only table outlive their plan, so they are no place for its state.
func (b *builder) findUppermost(query *parse.Query) {
	if b.request.InsertsOnly || len(b.request.Horizons) > 0 || len(b.plan.Output.store.domains) > 0 {
		return
	}
	n, columns := query.Root, slices.Clone(query.Columns)
	for mapped, ok := n.(*rel.Map); ok; mapped, ok = n.(*rel.Map) {
		for i, value := range substituted(rel.Refs(columns), definitionsOf(mapped)) {
			if columns[i] = value.Column; value.Column == nil {
				return
			}
		}
		n = mapped.Input
	}
	// An UPDATE through the view would change only one of the places where a column is shown.
	if len(rel.Merge(columns)) == len(columns) {
		b.uppermost, b.shownColumns = n, columns
	}
}

// keepInResult makes a store a view of the result, if that shows all its columns but the constants.
func (b *builder) keepInResult(n rel.Node, s *store, constants []rel.Item) {
	if n != b.uppermost {
		return
	}
	output := b.plan.Output.store
	view := rel.Select{Items: []rel.Item{{Name: Tid}}, From: output.table}
	for _, column := range s.columns {
		shown := slices.Index(b.shownColumns, column)
		constant := slices.IndexFunc(constants, func(c rel.Item) bool { return c.Name == column.Name })
		switch {
		case shown >= 0 && output.columns[shown].Type.Declaration() == column.Type.Declaration():
			view.Items = append(view.Items, item(column.Name, output.columns[shown].Name))
		case constant >= 0:
			view.Items = append(view.Items, constants[constant])
		default:
			return
		}
	}
	s.inResult = &inResult{b.request.Table, b.shownColumns, rel.Each(b.request.Columns, func(c rel.Column) string { return sqltext.Ident(c.Name) })}
	s.table, s.tid = b.object(s.name+"_shown"), Tid
	b.addCode("CREATE VIEW " + s.table + " AS\n" + view.String())
}

// onDisk is the table that takes the store's indexes.
func (s *store) onDisk() string {
	if s.inResult != nil {
		return s.inResult.table
	}
	return s.table
}

// spelledOnDisk gives columns the names that they have in that table.
func (s *store) spelledOnDisk(columns ...*rel.Column) []*rel.Column {
	if s.inResult == nil {
		return columns
	}
	return rel.Each(columns, func(column *rel.Column) *rel.Column {
		return &rel.Column{Name: s.inResult.names[slices.Index(s.inResult.shown, column)], Type: column.Type}
	})
}

// passOn makes the changes of a store that is in the result the result's own.
// A pair stays one UPDATE only if it is known to keep the result's key.
func (b *builder) passOn(from *store) {
	s, paired := b.plan.Output.store, "false"
	key := rel.Each(s.keys, func(key *rel.Column) *rel.Column { return from.inResult.shown[slices.Index(s.columns, key)] })
	if s.updatable != "" && sortable(from.keys) && rel.Within(key, rel.Merge(from.keys, from.steady)) {
		paired = "mqtd_paired AND " + s.updatable
	}
	rows := b.read(from.changes)
	rows.Items = append(rel.Pass(Weight, Tid), item(pairedColumn.Name, paired))
	for i, column := range s.columns {
		rows.Items = append(rows.Items, item(column.Name, from.inResult.shown[i].Name))
	}
	b.assign(s.changes, from.changes.guard().String(), "Take those for the table's changes", rows).Counted = Afterwards
}
