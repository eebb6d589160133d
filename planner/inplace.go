package planner

import (
	"slices"

	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner/internal/rel"
)

// InPlace writes many sums with one UPDATE of the store and one of the table, where the steps would first collect
// each row's place and both its versions. Only the groups that come or go take the steps.
type InPlace struct {
	// Code is Sums.Code, and then creates Function, which needs the settings of Plan.Changes.
	Code []string
	// Function takes an array of sums, and returns what Plan.Apply does, and mqtd_is_done. If that is not set, or if it raises an error,
	// its caller must undo what it wrote and take the steps: a sum had to read the sources, or a unique index cannot take an UPDATE.
	Function string
	// About names the step that makes the sums.
	About string
	// SkipsNetting is set if Sums.Of may see rows that came and went again. No function of the user's meets them, and nothing that fails on everyday values.
	SkipsNetting bool
}

// inPlace is nil if a change may join to many rows, as nothing would hold Sums.Of to a deadline.
func (s summing) inPlace(sums *Sums, facts *rel.Scan) *InPlace {
	if len(s.request.Horizons) > 0 || fansOut(s.sum.totals.Input, facts) {
		return nil
	}
	name, each := s.object("add_in_place"), rel.Aliased("unnest(mqtd_sums) WITH ORDINALITY", Sum, append(rel.NamesOf(s.fields()), "mqtd_place"))
	store := s.updateStore(AnyVersion, "FROM "+each)
	writes := "\nSELECT count(*), ARRAY(SELECT mqtd_place FROM mqtd_added) FROM mqtd_added"
	if s.stored.inResult == nil {
		table, _ := s.updateTable(AnyVersion, "mqtd_added")
		if table == "" {
			return nil
		}
		writes = ", mqtd_shown AS " + sqltext.Parens(table+"\nRETURNING 1") + "\nSELECT count(*), ARRAY(SELECT mqtd_place FROM mqtd_added) FROM mqtd_shown"
	}
	function := sqltext.Fill(`
		CREATE FUNCTION {name}(mqtd_sums {type}[], OUT mqtd_updated bigint, OUT mqtd_deleted bigint, OUT mqtd_inserted bigint, OUT mqtd_is_done boolean)
		LANGUAGE plpgsql AS {body}`, sqltext.Holes{"name": name, "type": sums.Type, "body": sqltext.Dollar(sqltext.Fill(`
			DECLARE
			  mqtd_places bigint[];
			  mqtd_changeset {changeset};
			  mqtd_counts record;
			BEGIN
			  WITH mqtd_added AS (
			    {store}
			    RETURNING mqtd_place, mqtd_old.*
			  ){writes}
			  INTO mqtd_updated, mqtd_places;
			  mqtd_is_done := cardinality(mqtd_places) = cardinality(mqtd_sums);
			  IF NOT mqtd_is_done THEN
			    mqtd_sums := ARRAY(
			      SELECT ROW({fields})::{type} FROM {each}
			      WHERE NOT EXISTS (SELECT FROM unnest(mqtd_places) AS mqtd_added WHERE mqtd_added = mqtd_place));
			    mqtd_changeset := {changes};
			    mqtd_counts := {apply}(mqtd_changeset);
			    mqtd_updated := mqtd_updated + coalesce(mqtd_counts.mqtd_updated, 0);
			    mqtd_deleted := mqtd_counts.mqtd_deleted;
			    mqtd_inserted := mqtd_counts.mqtd_inserted;
			    mqtd_is_done := NOT mqtd_changeset.mixed;
			  END IF;
			END`, sqltext.Holes{
		"changeset": s.plan.Changeset, "store": store, "writes": writes, "fields": sqltext.List(rel.NamesOf(s.fields())), "type": sums.Type, "each": each,
		"changes": sums.Call("mqtd_sums", DefaultBudget()), "apply": s.plan.Apply,
	}))})
	return &InPlace{
		Code: append(slices.Clone(sums.Code), function), Function: name, About: "Sum up the changes to " + s.stored.title, SkipsNetting: rel.IsSafe(s.sum.totals.Input),
	}
}

// fansOut tells whether one row of a scan may give many of an operator that carries it.
func fansOut(root rel.Node, scan *rel.Scan) bool {
	isScan := func(n rel.Node) bool { return n == rel.Node(scan) }
	return contains(root, func(n rel.Node) bool {
		switch n := n.(type) {
		case *rel.Expand:
			return true
		case *rel.Join:
			sides := []rel.Node{n.Left, n.Right}
			own := slices.IndexFunc(sides, func(side rel.Node) bool { return contains(side, isScan) })
			return own >= 0 && !rel.Pinned(sides[1-own], n.Conditions)
		}
		return false
	})
}
