package planner

import (
	"slices"

	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner/internal/rel"
)

// A recompute finds out from a sample whether comparing the fresh rows with the stored ones is worth it.
const (
	// minOverwritten keeps the difference, and so exact counts, for tables where it costs next to nothing.
	minOverwritten = "2000"
	// sampledRows is about how many are looked up. Its LIMIT only tells the server that they are few.
	sampledRows = "400"
	// maxNeedlessEntries is how many index entries of unchanged rows may be written again for each fresh
	// row, in about the time that comparing it takes. With one index, over a fifth of the rows must be new.
	maxNeedlessEntries = "0.8"
)

// noLogicalSlot holds when no one decodes this database's changes. It is in no view, since Citus would
// copy that to its workers and fail.
const noLogicalSlot = "NOT EXISTS (SELECT FROM pg_replication_slots WHERE database = current_database())"

// defineUnwatched creates a view of the condition that no trigger sees which rows of the result are
// written. Foreign keys, feeds and the tables above this one all have such triggers.
func (b *builder) defineUnwatched() (condition, indexes string) {
	view := b.object("upkeep")
	b.addCode(sqltext.Fill(`
		CREATE VIEW {view} AS
		SELECT
		  EXISTS (
		    SELECT FROM pg_trigger
		    WHERE tgrelid = {table}::regclass AND tgname <> 'mqtd_replicated_writes' AND (tgtype & 1 = 1 OR tgoldtable IS NOT NULL OR tgnewtable IS NOT NULL)
		  ) AS watched,
		  {indexes} AS indexes`, sqltext.Holes{"view": view, "table": sqltext.Literal(b.request.Table), "indexes": countIndexes(b.request.Table)}))
	return "NOT (SELECT watched FROM " + view + ") AND " + noLogicalSlot, "(SELECT indexes FROM " + view + ")"
}

func countIndexes(table string) string {
	return "(SELECT count(*) FROM pg_index WHERE indrelid = " + sqltext.Literal(table) + "::regclass)"
}

// replaceOrOverwrite makes the stored rows the fresh ones. It writes their difference, unless nothing reads that and
// so many rows change that deleting all and inserting all is quicker. Either way, readers do not wait.
func (s *store) replaceOrOverwrite(p *rel.Printer, fresh rel.Select, prefix string) Statement {
	names := rel.NamesOf(s.columns)
	if len(hashOf(s.columns, names)) == 0 {
		return s.replace(p, s.rows(), fresh, prefix)
	}
	overwrites := "(TABLE " + prefix + "overwrites)"
	where := func(condition string) rel.Select {
		return p.Where(rel.FromItem(prefix+"fresh AS "+p.Alias(), names...), condition)
	}
	identical := s.rows().Only()
	identical.Where = s.holding("mqtd_sample", s.columns)
	if len(hashOf(s.keys, rel.NamesOf(s.keys))) == 0 {
		identical.Where = slices.Concat(sameHash(s.columns, qualify("mqtd_stored", s.columns), qualify("mqtd_sample", s.columns)), identical.Where)
	}
	kept := "MATERIALIZED"
	if s.tid == "ctid" {
		kept = "NOT MATERIALIZED" // An operator's fresh rows are held already, for those above it.
	}
	inIndexOrder := ""
	if hash := hashOf(s.keys, rel.NamesOf(s.keys)); len(hash) > 0 && !s.followsSources {
		inIndexOrder = "ORDER BY " + sqltext.List(hash)
	}
	compared := s.replace(p, p.Where(s.rows(), "NOT "+overwrites), where("NOT "+overwrites), prefix)
	return Statement{
		Counts: sqltext.Fill(`
			(SELECT count(*) FROM updated) AS updated,
			(SELECT count(*) FROM deleted) + (TABLE cleared_count) AS deleted,
			CASE WHEN (TABLE overwrites) THEN (TABLE fresh_count) ELSE (SELECT count(*) FROM inserted) END AS inserted`, nil),
		With: sqltext.Fill(`
			{prefix}fresh AS {kept} {fresh}, {prefix}fresh_count (mqtd_count) AS MATERIALIZED (
			  SELECT count(*) FROM {prefix}fresh
			), {prefix}overwrites AS MATERIALIZED (
			  SELECT CASE WHEN {unwatched} AND mqtd_count >= {least} THEN greatest({indexes}, 1) * (
			    SELECT count(*)
			    FROM (SELECT * FROM {prefix}fresh WHERE random() * mqtd_count < {sampled} LIMIT 2 * {sampled}) AS mqtd_sample
			    WHERE EXISTS {identical}
			  ) < {needless} * {sampled} ELSE false END
			  FROM {prefix}fresh_count
			), {compared}, {prefix}cleared AS (
			  DELETE FROM {table} WHERE {overwrites}
			  RETURNING 1
			), {prefix}cleared_count AS MATERIALIZED (
			  SELECT count(*) FROM {prefix}cleared
			), {prefix}refilled AS (
			  {insert}
			  FROM {prefix}fresh
			  WHERE {overwrites} AND (TABLE {prefix}cleared_count) >= 0
			  {in_index_order}
			)`, sqltext.Holes{
			"prefix": prefix, "kept": kept, "fresh": parens(fresh), "unwatched": s.unwatched, "indexes": s.indexes, "identical": parens(identical),
			"least": minOverwritten, "sampled": sampledRows, "needless": maxNeedlessEntries,
			"compared": compared.With, "table": s.table, "overwrites": overwrites, "insert": s.insert(), "in_index_order": inIndexOrder,
		}),
	}
}
