package report

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/install"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/planner"
)

// The verdicts of Advise.
const (
	Adopt   = "adopt"
	LeaveIt = "leave it"
)

// WorthwhileGain makes up for the cost to writers.
const WorthwhileGain = 2

// Advice tells what adopting a materialized view would bring and cost. Its figures are estimates.
type Advice struct {
	Name    string `json:"name"`
	Verdict string `json:"verdict"`
	Why     string `json:"why"`
	// Method is incremental, mixed or complete, and empty if the view could not be examined.
	Method          string         `json:"method"`
	RecomputedWhole []string       `json:"recomputed_whole,omitempty"`
	Parts           []planner.Part `json:"parts"`
	// Indexes holds a CREATE INDEX statement for each that the sources lack. Gain counts on them.
	Indexes []string `json:"indexes"`
	// Gain is how many times faster than REFRESH MATERIALIZED VIEW a refresh would be.
	Gain float64 `json:"gain"`
	// StateBytes is what it would store besides its rows.
	StateBytes int64         `json:"state_bytes"`
	Sources    []SourceUsage `json:"sources"`
	Basis      Basis         `json:"basis"`
}

// SourceUsage is a table whose writers would pay for capture.
type SourceUsage struct {
	Table string  `json:"table"`
	Rows  float64 `json:"rows"`
	// WritesPerSecond counts rows, since the server's statistics were reset or else since it started.
	WritesPerSecond float64 `json:"writes_per_second"`
	// Captured is set if an MQT captures its changes already.
	Captured bool `json:"captured"`
}

type matview struct {
	Name, Schema, Relation string
	Rows                   float64
	IsNamed                bool
	Bytes                  float64 `db:"-"`
}

// Advise examines the named materialized views, or all that are no extension's, in transactions that it rolls back. It reads
// none of their sources' rows. Change is the share of the largest source that changes between two refreshes.
func Advise(ctx context.Context, db *pg.DB, names []string, change float64) ([]Advice, error) {
	views, err := findMatviews(ctx, db, names)
	if err != nil {
		return nil, err
	}
	settings, err := catalog.CurrentSettings(ctx, db, "")
	if err != nil {
		return nil, err
	}
	if _, err := install.Open(ctx, db); err != nil {
		return nil, err
	}
	// A view that reads others is judged as if those were adopted too.
	var adopted []pg.Name
	for _, view := range views {
		adopted = append(adopted, pg.Name{Schema: view.Schema, Relation: view.Relation})
	}
	all := []Advice{}
	for _, view := range slices.DeleteFunc(views, func(view matview) bool { return !view.IsNamed }) {
		db.Step("examining " + view.Name)
		var advice Advice
		err := install.Trial(ctx, db, 0, func(tx pgx.Tx, id catalog.ID) (err error) {
			m := &catalog.MQT{ID: id, Stored: id.StoredTable(), Settings: settings}
			m.Refresh, m.Method, m.Capture = config.RefreshDeferred, config.MethodAuto, config.CaptureTrigger
			advice, err = examine(ctx, tx, m, view, adopted, change)
			return err
		})
		if err != nil && (ctx.Err() != nil || db.Ping(ctx) != nil) {
			return nil, err
		} else if err != nil {
			advice = Advice{Verdict: LeaveIt, Why: "mqtd cannot examine it: " + pg.Message(err)}
		}
		advice.Name = view.Name
		all = append(all, advice)
	}
	return all, nil
}

func findMatviews(ctx context.Context, db *pg.DB, names []string) ([]matview, error) {
	var relations []string
	for _, name := range names {
		relation, err := db.Resolve(ctx, name)
		if err != nil {
			return nil, err
		}
		var found bool
		if err := db.QueryRow(ctx, "SELECT EXISTS (SELECT FROM pg_catalog.pg_class WHERE oid = pg_catalog.to_regclass(nullif($1, '')) AND relkind = 'm')", relation).Scan(&found); err != nil {
			return nil, err
		} else if !found {
			return nil, fmt.Errorf("there is no materialized view %s; the view pg_matviews lists them", name)
		}
		relations = append(relations, relation)
	}
	return pg.Rows[matview](ctx, db, `
		SELECT c.oid::pg_catalog.regclass::text, nspname, relname, reltuples, coalesce(
		  c.oid = ANY ($1::text[]::pg_catalog.regclass[]),
		  NOT EXISTS (SELECT FROM pg_catalog.pg_depend WHERE classid = c.tableoid AND objid = c.oid AND deptype = 'e'))
		FROM pg_catalog.pg_class AS c JOIN pg_catalog.pg_namespace ON pg_namespace.oid = relnamespace
		WHERE relkind = 'm' ORDER BY nspname, relname`, relations)
}

func examine(ctx context.Context, tx pgx.Tx, m *catalog.MQT, view matview, adopted []pg.Name, change float64) (a Advice, err error) {
	if _, err := tx.Exec(ctx, catalog.PortableConstants); err != nil {
		return a, err
	}
	name := pg.Name{Schema: view.Schema, Relation: view.Relation}
	if err := tx.QueryRow(ctx, "SELECT pg_get_viewdef($1::regclass), pg_relation_size($1::regclass)::float8", name.String()).Scan(&m.Query, &view.Bytes); err != nil {
		return a, err
	}
	if m.Query, err = planner.CleanQuery(m.Query); err != nil {
		return a, err
	}
	if err := install.CreateQueryView(ctx, tx, m); err != nil {
		return a, err
	}
	p, err := install.Plan(ctx, tx, m, adopted...)
	if err != nil {
		return a, err
	}
	if obstacle, err := p.SourceObstacle(ctx, tx); err != nil {
		return a, err
	} else if obstacle != "" {
		if err := p.FallBack(obstacle); err != nil {
			return a, err
		}
	}
	a = Advice{
		Verdict: LeaveIt, Gain: 1, Method: catalog.MethodOf(m.FullRefreshReason, p.Plan.Parts),
		RecomputedWhole: catalog.RecomputedWhole(p.Plan.Parts), Parts: p.Plan.Parts, Indexes: p.Plan.Advice,
	}
	if !m.HasPlan() {
		a.Why = "each refresh would still run the whole query: " + m.FullRefreshReason
		return a, nil
	}
	if a.Sources, err = sourceUsages(ctx, tx, p.Plan); err != nil {
		return a, err
	}
	if a.Basis, a.StateBytes, err = measure(ctx, tx, p, a.Sources, view); err != nil {
		return a, err
	}
	a.Gain = a.Basis.gain(change)
	_, byHand := install.SplitAdvice(a.Indexes)
	switch {
	case a.Gain >= WorthwhileGain && len(byHand) > 0:
		a.Verdict, a.Why = Adopt, "a refresh would cost less, once you have built the indexes"
	case a.Gain >= WorthwhileGain && len(a.Indexes) > 0:
		a.Verdict, a.Why = Adopt, "a refresh would cost less, once --create-indexes has built the indexes"
	case a.Gain >= WorthwhileGain:
		a.Verdict, a.Why = Adopt, "a refresh would cost less"
	case a.Basis.gain(0) >= WorthwhileGain:
		a.Why = "at this share of changed rows, merging them gains little over recomputing"
	case a.Basis.WholeShare > 1.0/(2*WorthwhileGain):
		a.Why = "most of its work would still be recomputed whole"
	default:
		a.Why = "it is quick to recompute as it is"
	}
	return a, nil
}

func sourceUsages(ctx context.Context, tx pgx.Tx, plan *planner.Plan) ([]SourceUsage, error) {
	var oids []uint32
	for _, source := range plan.Sources {
		oids = append(oids, source.Relation.OID)
	}
	usages, err := pg.Rows[SourceUsage](ctx, tx, `
		SELECT source::regclass::text, 0::float8,
		       (SELECT coalesce(sum(n_tup_ins + n_tup_upd + n_tup_del), 0) FROM pg_stat_all_tables
		        WHERE relid = ANY (source || ARRAY(SELECT relid::oid FROM pg_partition_tree(source))))::float8 / seconds,
		       source IN (SELECT relation FROM mqtd_internal.sources)
		FROM unnest($1::oid[]) WITH ORDINALITY AS _ (source, position),
		(SELECT greatest(date_part('epoch', now() - coalesce(stats_reset, pg_postmaster_start_time())), 1)
		 FROM pg_stat_database WHERE datname = current_database()) AS counted (seconds)
		ORDER BY position`, oids)
	for i := range usages {
		usages[i].Rows = plan.Sources[i].Relation.Rows
	}
	return usages, err
}
