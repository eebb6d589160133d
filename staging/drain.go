package staging

import (
	"slices"
	"strconv"
	"strings"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner"
)

// Batch is the staged changes as one statement sees them.
type Batch struct {
	// With is a WITH list. Its last query, mqtd_batch, has one row: changes counts them, and
	// truncated tells whether there is a marker.
	With string
	// Arguments are the arrays for the plan's Input. For sources in a hierarchy they read before
	// and observed, as mqtd_internal.find_gap gives them, from a FROM item mqtd_found.
	Arguments []string
}

// Selection says which staged changes make a Batch.
type Selection struct {
	// Takes deletes those in the staging tables. The caller then moves the position in the logs to Reached.
	Takes bool
	// Own picks those of the transaction itself, once it has checked that no table has joined a hierarchy.
	Own bool
	// Slice, if set, is an int8range of the places that count in the staging table of an inserts-only source. NULL stands for all.
	Slice string
	// Budget limits each of the Arguments.
	Budget planner.Budget
}

// OwnRows is the condition that the transaction itself has staged a row.
const OwnRows = "mqtd_xid = pg_current_xact_id()"

func (c Selection) rows(s Source) string {
	from := s.ID.StagingTable()
	switch {
	case c.Own:
		from += " WHERE " + OwnRows
	case s.Capture == catalog.FromWAL:
		// This leaves for later the rows that the WAL gave ahead of the snapshot.
		from += " WHERE pg_visible_in_snapshot(mqtd_xid, (SELECT pg_current_snapshot()))"
	case c.Slice == "" || !s.InsertsOnly():
		from += " WHERE true" // pg-safeupdate refuses a bare DELETE.
	default:
		from += " WHERE ctid >= mqtd_internal.row_at(coalesce(lower(" + c.Slice + "), 0)) AND ctid < mqtd_internal.row_at(upper(" + c.Slice + "))"
	}
	if c.Takes {
		return "DELETE FROM " + from + " RETURNING *"
	}
	return "SELECT * FROM " + from
}

// logged names the query of a Batch that has the unread rows of the source's log.
func (s Source) logged() string { return "mqtd_logged_" + strconv.Itoa(s.ID.Number) }

// Of makes the batch for some sources.
func (c Selection) Of(sources []Source) Batch {
	var b Batch
	var queries []string
	weights := []string{"SELECT 1 AS mqtd_weight WHERE false"}
	if i := slices.IndexFunc(sources, func(s Source) bool { return s.Log != 0 }); i >= 0 {
		queries = append(queries, "mqtd_position AS MATERIALIZED (SELECT reached FROM mqtd_internal.states WHERE mqt = "+sources[i].MQT.ID.String()+")")
	}
	for _, s := range sources {
		number := strconv.Itoa(s.ID.Number)
		name, selected := "mqtd_staged_"+number, "SELECT mqtd_weight"+s.Fields()+" FROM "
		queries, weights = append(queries, name+" AS ("+c.rows(s)+")"), append(weights, "SELECT mqtd_weight FROM "+name)
		rows, logged := selected+name, s.logged()
		if s.Log != 0 {
			queries, weights = append(queries, logged+" AS MATERIALIZED "+sqltext.Parens(s.unread())), append(weights, "SELECT changes FROM "+logged)
			if c.Takes {
				queries = append(queries, logged+"_own AS ("+s.takeOwn()+")")
			}
		}
		if s.Capture == catalog.ByRow && !c.Own && !s.InsertsOnly() {
			// All that a new partition holds is its change, whatever was staged for it.
			holes := sqltext.Holes{"rows": rows, "selected": selected, "type": s.ChangeType, "columns": sqltext.Literal(s.ID.ColumnsFunction()), "number": number}
			holes["known"] = sqltext.Fill("IN (SELECT unnest(mqtd_internal.known_members((mqtd_found.before).facts, {number})))", holes)
			rows = sqltext.Fill(`
				{rows} WHERE mqtd_member {known}
				UNION ALL
				{selected}mqtd_internal.member_rows(NULL::{type}, {columns},
				  mqtd_internal.known_members((mqtd_found.observed).facts, {number}), mqtd_internal.known_members((mqtd_found.before).facts, {number}))`, holes)
			if s.Log != 0 {
				rows += "\nUNION ALL\n" + s.unpacked(logged, " WHERE member "+holes["known"])
			}
		} else if s.Log != 0 {
			rows += "\nUNION ALL\n" + s.unpacked(logged, "")
		}
		if s.Lower != nil {
			ahead := "mqtd_ahead_" + number
			queries, rows = append(queries, s.ahead(ahead, c.Takes)...), rows+"\nUNION ALL\n"+selected+ahead
		}
		b.Arguments = append(b.Arguments, s.Net(rows, c.Budget))
	}
	b.With = strings.Join(append(queries, sqltext.Fill(`
		mqtd_batch AS (
		  SELECT coalesce(sum(greatest(mqtd_weight, 1)), 0) AS changes, bool_or(mqtd_weight = 0) IS TRUE AS truncated
		  FROM ({weights}) AS mqtd_all (mqtd_weight)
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
	queries := []string{name + " AS MATERIALIZED (SELECT mqtd_weight" + s.Fields() + " FROM " + s.Lower.ID.PendingFunction() +
		"() AS mqtd_lower (" + strings.Join(aliases, ", ") + "))"}
	if takes {
		queries = append(queries, name+"_owed AS (INSERT INTO "+s.ID.StagingTable()+" (mqtd_weight"+s.Fields()+") SELECT -mqtd_weight"+s.Fields()+" FROM "+name+")")
	}
	return queries
}
