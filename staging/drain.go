package staging

import (
	"slices"
	"strconv"
	"strings"

	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner"
)

// Batch is the staged changes as one statement sees them.
type Batch struct {
	// With is a WITH list. Its last query, mqtd_batch, has one row: changes counts them, and
	// truncated tells whether a source was emptied.
	With string
	// Arguments are the arrays for the plan's Changes function. For sources in a hierarchy they
	// read before and facts, as mqtd_internal.inspect gives them, from a FROM item mqtd_found.
	Arguments []string
}

// Reading leaves the changes where they are.
func Reading(sources []Source) Batch {
	return batch(sources, false, true, func(s Source) string { return "SELECT * FROM " + s.Staged() + s.visible() })
}

// Draining takes them.
func Draining(sources []Source) Batch {
	return batch(sources, true, true, func(s Source) string { return "DELETE FROM " + s.Staged() + s.visible() + " RETURNING *" })
}

// DrainingOwn takes those of the transaction itself, once it has checked that no table has joined a hierarchy.
func DrainingOwn(sources []Source) Batch {
	return batch(sources, true, false, func(s Source) string {
		return "DELETE FROM " + s.Staged() + " WHERE mqtd_xid = pg_current_xact_id() RETURNING *"
	})
}

// visible leaves for later the rows that the WAL gave ahead of the snapshot.
func (s Source) visible() string {
	if s.Capture != WAL {
		return ""
	}
	return " WHERE pg_visible_in_snapshot(mqtd_xid, (SELECT pg_current_snapshot()))"
}

func batch(sources []Source, takes, findsMembers bool, staged func(Source) string) Batch {
	var b Batch
	var queries []string
	weights := []string{"SELECT 1 AS mqtd_weight WHERE false"}
	for _, s := range sources {
		name := "mqtd_staged_" + strconv.Itoa(s.Number)
		selected := "SELECT mqtd_weight" + s.Fields() + " FROM "
		queries, weights = append(queries, name+" AS ("+staged(s)+")"), append(weights, "SELECT mqtd_weight FROM "+name)
		rows := s.unpacked(name)
		if s.Capture == Rows && findsMembers && !s.InsertsOnly() {
			// All that a new partition holds is its change, whatever was staged for it.
			rows = sqltext.Fill(`
				{rows} WHERE mqtd_member IN (SELECT unnest(mqtd_internal.members_in(mqtd_found.before, {number})))
				UNION ALL
				{selected}mqtd_internal.member_rows(NULL::{type}, {columns},
				  mqtd_internal.members_in(mqtd_found.facts, {number}), mqtd_internal.members_in(mqtd_found.before, {number}))`,
				sqltext.Holes{"rows": rows, "selected": selected, "type": s.ChangeType, "columns": sqltext.Literal(s.columnsFunction()), "number": strconv.Itoa(s.Number)})
		}
		if s.Lower != nil {
			ahead := "mqtd_ahead_" + strconv.Itoa(s.Number)
			queries, rows = append(queries, s.ahead(ahead, takes)...), rows+"\nUNION ALL\n"+selected+ahead
		}
		// A writer nets its own changes where nothing would catch the error and recompute.
		var budget planner.Budget
		if findsMembers {
			budget = s.MQT.Budget()
		}
		b.Arguments = append(b.Arguments, s.Net(rows, budget))
	}
	b.With = strings.Join(append(queries, sqltext.Fill(`
		mqtd_batch AS (
		  SELECT coalesce(sum(greatest(mqtd_weight, 1)), 0) AS changes, bool_or(mqtd_weight = 0) IS TRUE AS truncated
		  FROM ({weights}) AS mqtd_all
		)`, sqltext.Holes{"weights": strings.Join(weights[min(1, len(sources)):], " UNION ALL ")})), ",\n")
	return b
}

// ahead selects the changes that a real-time source shows but has not stored yet. A merge that takes
// them stages their opposite, which cancels them when that source's own refresh brings them again.
func (s Source) ahead(name string, takes bool) []string {
	aliases := make([]string, s.lowerWidth)
	for i := range aliases {
		aliases[i] = "mqtd_unused_" + strconv.Itoa(i+1)
	}
	for _, column := range s.Columns {
		aliases[s.position(column)] = column.As
	}
	aliases = slices.Concat([]string{"mqtd_weight", "mqtd_tid", "mqtd_paired"}, aliases)
	queries := []string{name + " AS MATERIALIZED (SELECT mqtd_weight" + s.Fields() + " FROM " + s.Lower.ID.Object("pending") +
		"() AS mqtd_lower (" + strings.Join(aliases, ", ") + "))"}
	if takes {
		queries = append(queries, name+"_owed AS (INSERT INTO "+s.Staged()+" (mqtd_weight"+s.Fields()+") SELECT -mqtd_weight"+s.Fields()+" FROM "+name+")")
	}
	return queries
}
