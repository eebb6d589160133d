package citus

import (
	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner"
)

// A plan that only keeps totals over one source can sum its changes up as it takes them, and add those in place.
// The shards and the coordinator each try that first. If it raises an error, they undo it and take the plan's steps.

func addsInPlace(plan *planner.Plan) bool {
	return plan.Sums != nil && plan.Sums.InPlace != nil && plan.Sums.InPlace.SkipsNetting && len(plan.Sources) == 1 && !plan.Clock
}

// forSums plans each statement for its real sizes, which costs little beside a round trip.
func forSums(settings catalog.Settings) catalog.Settings {
	return settings.ForMerging().With("plan_cache_mode", "force_custom_plan")
}

// addInPlace writes the array mqtd_sums, and leaves its counts in the fields of a record.
func addInPlace(plan *planner.Plan, record string) string {
	return sqltext.Fill(`
		IF cardinality(mqtd_sums) > {most} THEN
		  RAISE SQLSTATE '{over_budget}';
		END IF;
		mqtd_counts := {add}(mqtd_sums);
		IF NOT mqtd_counts.mqtd_is_done THEN
		  RAISE SQLSTATE '{over_budget}';
		END IF;
		{counts}`, sqltext.Holes{"most": plan.Sums.Most, "over_budget": planner.OverBudget, "add": plan.Sums.InPlace.Function, "counts": keepCounts(record)})
}

// keepCounts copies mqtd_counts to a record.
func keepCounts(record string) string {
	return sqltext.Fill(`
		{record}.updated := coalesce(mqtd_counts.mqtd_updated, 0);
		{record}.deleted := coalesce(mqtd_counts.mqtd_deleted, 0);
		{record}.inserted := coalesce(mqtd_counts.mqtd_inserted, 0);`, sqltext.Holes{"record": record})
}

// orElse runs a statement, and more if that raises an error which they may get round.
// The classes are those of mqtd_internal.recoverable, which the workers lack.
func orElse(first, then string) string {
	return sqltext.Fill(`
		BEGIN
		  {first}
		EXCEPTION WHEN OTHERS THEN
		  IF left(SQLSTATE, 2) IN ('08', '25', '40', '55', '57', '58') THEN
		    RAISE;
		  END IF;
		  {then}
		END;`, sqltext.Holes{"first": first, "then": then})
}

// shardSums is the body of a function like a shard's merge.
func (p *Plan) shardSums() string {
	return sqltext.Fill(`
		DECLARE
		  mqtd_facts text;
		  mqtd_sums {type}[];
		  mqtd_counts record;
		BEGIN
		  WITH {batch}
		  SELECT facts, changes, CASE WHEN facts = mqtd_ticket.facts THEN {sums} END
		  INTO mqtd_facts, mqtd_ticket.changes, mqtd_sums
		  FROM mqtd_batch;
		  IF mqtd_facts IS DISTINCT FROM mqtd_ticket.facts THEN
		    RAISE SQLSTATE '{unfit}';
		  ELSIF cardinality(mqtd_sums) > 0 THEN
		    {add}
		  END IF;
		END`, sqltext.Holes{
		"type": p.Shard.Sums.Type, "batch": p.batch(), "unfit": unfitTicket, "add": addInPlace(p.Shard, "mqtd_ticket"),
		"sums": p.Shard.Sums.Of(sqltext.Parens(p.stagedRows(0))),
	})
}

// coordinatorSums is the body of a function like the coordinator's gather.
func (p *Plan) coordinatorSums() string {
	plan := p.Gathering[0]
	return sqltext.Fill(`
		DECLARE
		  mqtd_sums {type}[];
		  mqtd_counts record;
		BEGIN
		  mqtd_sums := {sums};
		  {add}
		END`, sqltext.Holes{
		"type": plan.Sums.Type, "sums": plan.Sums.Of(sqltext.Parens(changesIn(plan, p.local("outbox_rows")+"()"))), "add": addInPlace(plan, "mqtd_result"),
	})
}
