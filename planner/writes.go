package planner

import (
	"slices"
	"strings"

	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner/internal/rel"
)

// update writes the paired changes. It is empty if there can be none.
// The server takes an equality on the weight to be rare, and so fetches rows by Tid instead of hashing the table.
func (s *store) update(changes string) string {
	var assignments []string
	for i, column := range s.columns {
		if !slices.Contains(s.steady, column) {
			assignments = append(assignments, column.Name+" = "+s.value(i, "mqtd_change."))
		}
	}
	if s.updatable == "" && s.steady == nil || len(assignments) == 0 {
		return ""
	}
	return sqltext.Fill(`
		UPDATE {table} AS mqtd_stored
		SET {assignments}
		FROM {changes} AS mqtd_change
		WHERE mqtd_stored.{tid} = mqtd_change.mqtd_tid AND mqtd_weight = 1 AND mqtd_paired`,
		sqltext.Holes{"table": s.table, "changes": changes, "tid": s.tid, "assignments": sqltext.List(assignments)})
}

func (s *store) delete(changes string) string {
	return sqltext.Fill(`
		DELETE FROM {table}
		WHERE {tid} = ANY (ARRAY(SELECT mqtd_tid FROM {changes} AS mqtd_change WHERE mqtd_weight < 0 AND NOT mqtd_paired))`,
		sqltext.Holes{"table": s.table, "tid": s.tid, "changes": changes})
}

// writes applies changes. Each write waits for the one before it, deletes first, so that no
// unique index of the user's sees a value twice.
// The prefix starts the names of its queries.
func (s *store) writes(changes, prefix string) Statement {
	update := "SELECT WHERE false"
	if paired := s.update(changes); paired != "" {
		update = paired + "\n  AND (SELECT count(*) FROM " + prefix + "deleted) >= 0\nRETURNING 1"
	}
	return Statement{Counts: counts("updated", "deleted", "inserted"), With: sqltext.Fill(`
		{prefix}deleted AS (
		  {delete}
		  RETURNING 1
		), {prefix}updated AS (
		  {update}
		), {prefix}inserted AS (
		  {insert}
		  FROM {changes} AS mqtd_change
		  WHERE mqtd_weight > 0 AND NOT mqtd_paired AND (SELECT count(*) FROM {prefix}deleted) + (SELECT count(*) FROM {prefix}updated) >= 0
		  RETURNING 1
		)`, sqltext.Holes{"delete": s.delete(changes), "changes": changes, "prefix": prefix, "update": update, "insert": s.insert()})}
}

// replace writes the difference between some stored rows and fresh ones.
func (s *store) replace(p *rel.Printer, stored, fresh rel.Select, prefix string) Statement {
	writes := s.writes(prefix+"difference", prefix)
	writes.With = prefix + "difference AS MATERIALIZED " + parens(s.difference(p, stored, fresh)) + ", " + writes.With
	return writes
}

// fill adds fresh rows.
func (s *store) fill(fresh rel.Select, prefix string) Statement {
	return Statement{Counts: "0::bigint AS updated, 0::bigint AS deleted, " + counts("inserted"), With: sqltext.Fill(`
		{prefix}inserted AS (
		  {insert}
		  FROM {rows} AS mqtd_fresh
		  RETURNING 1
		)`, sqltext.Holes{"prefix": prefix, "insert": s.insert(), "rows": parens(fresh)})}
}

// insert starts a statement that needs a FROM clause.
func (s *store) insert() string {
	if len(s.columns) == 0 {
		return "INSERT INTO " + s.table + "\nSELECT"
	}
	return "INSERT INTO " + s.table + " (" + sqltext.List(rel.NamesOf(s.columns)) + ")\nSELECT " + sqltext.List(s.values())
}

func (s *store) values() []string {
	values := make([]string, len(s.columns))
	for i := range values {
		values[i] = s.value(i, "")
	}
	return values
}

func (s *store) value(i int, qualifier string) string {
	if s.domains[i] == "" {
		return qualifier + s.columns[i].Name
	}
	return s.domains[i] + "(" + qualifier + s.columns[i].Name + ")"
}

func counts(queries ...string) string {
	return strings.Join(rel.Each(queries, func(name string) string { return "(SELECT count(*) FROM " + name + ") AS " + name }), ", ")
}

// writeStep writes an array of changes.
func (s *store) writeStep(changes string) Step {
	writes := s.writes("unnest("+changes+")", "")
	return Step{About: "Write " + s.title, When: guard{changes}.String(), SQL: "WITH " + writes.With + "\nSELECT " + writes.Counts}
}

// inChangeset is the store's changes as Plan.Apply has them.
func (s *store) inChangeset() string { return "mqtd_changeset." + changesetField(s.changes.Variable) }

// writeCounted runs the output's writeStep. Starting its three writes costs more than a small change does,
// and the commonest change needs only one.
func (s *store) writeCounted() string {
	step, changes := s.writeStep(s.inChangeset()), "unnest("+s.inChangeset()+")"
	all, update := step.SQL+"\nINTO mqtd_updated, mqtd_deleted, mqtd_inserted;", s.update(changes)
	if update == "" {
		return step.guarded(all)
	}
	return step.guarded(sqltext.Fill(`
		IF EXISTS (SELECT FROM {changes} WHERE NOT mqtd_paired) THEN
		  {all}
		ELSE
		  {update};
		  GET DIAGNOSTICS mqtd_updated = ROW_COUNT;
		END IF;`, sqltext.Holes{"changes": changes, "all": all, "update": update}))
}

// writeHidden does what a writeStep does for a table with no constraint or trigger, whose writes may come in any order.
func (s *store) writeHidden() string {
	step, changes := s.writeStep(s.inChangeset()), "unnest("+s.inChangeset()+")"
	rest := sqltext.Fill(`
		WITH deleted AS (
		  {delete}
		)
		{insert}
		FROM {changes} AS mqtd_change
		WHERE mqtd_weight > 0 AND NOT mqtd_paired;`, sqltext.Holes{"delete": s.delete(changes), "insert": s.insert(), "changes": changes})
	update, paired := s.update(changes), "2 * mqtd_replaced"
	if update == "" {
		return step.guarded(rest)
	} else if s.omitsReplaced {
		paired = "mqtd_replaced"
	}
	return step.guarded(sqltext.Fill(`
		{update};
		GET DIAGNOSTICS mqtd_replaced = ROW_COUNT;
		IF {paired} < cardinality({variable}) THEN
		  {rest}
		END IF;`, sqltext.Holes{"update": update, "paired": paired, "variable": s.inChangeset(), "rest": rest}))
}
