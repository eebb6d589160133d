package deferred

import (
	"slices"
	"strconv"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner"
	"github.com/mqtd/mqtd/staging"
)

// shed creates the job that follows the loss of partitions; see partitions.sql. It writes nothing unless that is the only gap.
func shed(m *catalog.MQT, plan *planner.Plan, sources []staging.Source, settings catalog.Settings) string {
	rebuild := plan.RangeRebuild
	source := sources[rebuild.Source]
	key := source.Columns[slices.IndexFunc(source.Columns, func(c planner.SourceColumn) bool { return c.Name == source.Relation.RangeKey })]
	selection := staging.Selection{Takes: true, Budget: planner.DefaultBudget()}
	// With its bounds as constants, the server plans for the few partitions that are left to read.
	settings = settings.ForMerging().With("plan_cache_mode", "force_custom_plan")
	return JobFunction(m.ID.ShedFunction(), settings, "mqtd_read record;\nmqtd_counts record;\n"+planner.LostRange+" record;", sqltext.Fill(`
		{lost} := mqtd_internal.lost_range({arguments}, (mqtd_internal.find_gap({id})).observed);
		IF NOT {lost}.is_known THEN
		  RETURN mqtd_result;
		END IF;
		DECLARE
		  {declarations}
		BEGIN
		  {changes};
		  IF (mqtd_read.changeset).mixed IS NULL OR mqtd_internal.lost_range({arguments}, mqtd_read.observed)::text <> {lost}::text THEN
		    RAISE 'more has changed than the partitions';
		  END IF;
		  mqtd_counts := {apply}({outside});
		END;
		mqtd_result := ROW(mqtd_read.observed, mqtd_read.gap, false, true, mqtd_read.changes,
		  mqtd_read.updated + coalesce(mqtd_counts.mqtd_updated, 0), mqtd_read.deleted + coalesce(mqtd_counts.mqtd_deleted, 0),
		  mqtd_read.inserted + coalesce(mqtd_counts.mqtd_inserted, 0), mqtd_read.reached, (mqtd_read.changeset).laps);`, sqltext.Holes{
		"lost": planner.LostRange, "id": m.ID.String(), "declarations": rebuild.Declarations, "apply": plan.Apply, "outside": rebuild.Outside("mqtd_read.changeset"),
		"arguments": m.ID.String() + ", " + strconv.Itoa(source.ID.Number) + ", " + sqltext.Literal(key.Type.Base),
		"changes":   changesBeside(&rebuild.Statement, m, plan, sources, selection, "true"),
	}))
}
