package report

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/install"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/planner"
	"github.com/mqtd/mqtd/staging"
)

// CaptureSeconds is about what capture adds to a statement that writes one row.
const CaptureSeconds = 70e-6

// Basis is what the gain is estimated from.
type Basis struct {
	// QueryCost is the server's estimate, in its own units.
	QueryCost float64 `json:"query_cost"`
	// SourceRows are those of the largest source, and AllRows those of all.
	AllRows    float64 `json:"all_rows"`
	SourceRows float64 `json:"source_rows"`
	ResultRows float64 `json:"result_rows"`
	// Steps counts the statements of a merge that a change to the largest source can start.
	Steps int `json:"steps"`
	// Stores are the tables of its hidden state.
	Stores []StoreSize `json:"stores"`
	// WholeShare is the rows that the parts which are recomputed whole would read, as a share of all sources' rows.
	WholeShare float64 `json:"whole_share"`
}

// StoreSize tells how many rows a table of hidden state has, and how many of them one change meets.
type StoreSize struct {
	Rows      float64 `json:"rows"`
	PerChange float64 `json:"per_change"`
}

// gain divides two times in milliseconds. The constants were fitted to the workloads of the benchmark, each refresh
// in a new connection, by least squares on the logarithms of each time.
func (b Basis) gain(change float64) float64 {
	const (
		nativeFixed, perUnitOfWork, perRowCopied = 14, 0.00125, 0.0015
		mergeFixed, perStep, perChangeAndStep    = 18, 0.42, 0.00037
		perStoredRow, perRowWritten              = 0.005, 0.019
		costWeight                               = 0.6
	)
	// The server's cost is far too high for lookups in cached rows, and the rows alone ignore the query.
	// A weighted geometric mean of the two fits better, and still doubles with the data.
	recomputing := perUnitOfWork*math.Pow(b.QueryCost, costWeight)*math.Pow(b.AllRows, 1-costWeight) + perRowCopied*b.ResultRows

	// Each step is planned, and passes over the changes. Changes that meet the same stored row pay for it once.
	changes, steps := change*b.SourceRows, float64(b.Steps)
	merging := mergeFixed + steps*(perStep+perChangeAndStep*changes) + perRowWritten*min(changes, b.ResultRows) + b.WholeShare*recomputing
	for _, store := range b.Stores {
		merging += perStoredRow * min(changes*store.PerChange, store.Rows)
	}
	// The method auto gives up a merge that costs more than recomputing.
	const leastGain = 0.3
	return max((nativeFixed+recomputing)/merging, leastGain)
}

// planNode is a node of EXPLAIN (FORMAT JSON).
type planNode struct {
	Type     string  `json:"Node Type"`
	Relation string  `json:"Relation Name"`
	Role     string  `json:"Parent Relationship"`
	Cost     float64 `json:"Total Cost"`
	Rows     float64 `json:"Plan Rows"`
	Width    float64 `json:"Plan Width"`
	Plans    []planNode
}

func explain(ctx context.Context, tx pgx.Tx, statement string) (planNode, error) {
	var plans [1]struct{ Plan planNode }
	err := tx.QueryRow(ctx, "EXPLAIN (FORMAT JSON) "+statement).Scan(&plans)
	return plans[0].Plan, err
}

// inserted finds the node whose rows go into a hidden table. It has none if there is no such node.
func (n planNode) inserted(table string) planNode {
	for _, child := range n.Plans {
		if n.Type == "ModifyTable" && planner.Schema+"."+n.Relation == table && child.Role == "Outer" {
			return child
		} else if found := child.inserted(table); found.Rows > 0 {
			return found
		}
	}
	return planNode{}
}

// measure has the server estimate the query and the first load. For that it creates the plan's tables, empty, but no trigger and no log.
func measure(ctx context.Context, tx pgx.Tx, p *install.Planned, sources []SourceUsage, view matview) (b Basis, stateBytes int64, err error) {
	const rowHeader, indexEntry, emptyStore = 28, 32, 24 << 10
	plan := p.Plan
	statements := []string{"CREATE TABLE " + p.Stored + " AS TABLE " + p.ID.QueryView() + " WITH NO DATA"}
	for _, store := range plan.Stores {
		statements = append(statements, staging.CreateTable(store.Table, store.Columns, "fillfactor = 85"))
	}
	for _, source := range plan.Sources {
		statements = append(statements, source.CreateChangeType())
	}
	if err := pg.Run(ctx, tx, slices.Concat(statements, plan.Code)...); err != nil {
		return b, 0, err
	}
	// A function with settings of its own is not inlined, and would hide its estimate.
	resets, err := pg.Column[string](ctx, tx, `
		SELECT format('ALTER FUNCTION %s RESET ALL', oid::regprocedure) FROM pg_proc
		WHERE pronamespace = 'mqtd_internal'::regnamespace AND starts_with(proname, $1) AND proretset`, p.ID.Prefix()+"_")
	if err == nil {
		err = pg.Run(ctx, tx, resets...)
	}
	if err != nil {
		return b, 0, err
	}
	query, err := explain(ctx, tx, "TABLE "+p.ID.QueryView())
	if err != nil {
		return b, 0, err
	}
	load, err := explain(ctx, tx, "WITH "+plan.Load.With+" SELECT "+plan.Load.Counts)
	if err != nil {
		return b, 0, err
	}
	// The changes are taken to be in the largest source, so a step that only another's would start costs nothing.
	var steps []planner.Step
	if len(plan.Sources) > 0 {
		largest := slices.MaxFunc(plan.Sources, func(a, b planner.Source) int { return cmp.Compare(a.Relation.Rows, b.Relation.Rows) })
		steps = plan.Program.Reached(largest.Parameter)
	}
	b = Basis{QueryCost: query.Cost, ResultRows: view.Rows, Steps: len(steps)}
	if view.Rows <= 0 { // It has not been analyzed, or is not populated.
		b.ResultRows = cmp.Or(view.Bytes/(query.Width+rowHeader), query.Rows)
	}
	isMixed := slices.ContainsFunc(plan.Parts, func(part planner.Part) bool { return part.Rule == planner.Whole })
	isReadWhole := func(relation string) bool {
		return isMixed && slices.ContainsFunc(steps, func(s planner.Step) bool { return s.Whole && strings.Contains(s.SQL, relation+" ") })
	}
	var wholeRows float64
	for i, source := range sources {
		b.SourceRows, b.AllRows = max(b.SourceRows, source.Rows), b.AllRows+max(source.Rows, 0)
		if isReadWhole(plan.Sources[i].View) {
			wholeRows += max(source.Rows, 0)
		}
	}
	for _, store := range plan.Stores {
		rows := load.inserted(store.Table)
		// Without statistics on what lies beneath a store, the server's guess can be far too high.
		rows.Rows = min(rows.Rows, b.SourceRows)
		// It cannot tell how few rows are among the first. Where no statistics count the keys, the result's rows stand in.
		if store.RowsPerKey > 0 {
			rows.Rows = min(rows.Rows, float64(store.RowsPerKey)*cmp.Or(store.Keys, b.ResultRows))
		}
		b.Stores = append(b.Stores, StoreSize{rows.Rows, max(float64(store.RowsPerKey), 1)})
		stateBytes += int64(rows.Rows*(rows.Width+rowHeader+indexEntry)) + emptyStore
		if isReadWhole(store.Table) {
			wholeRows += rows.Rows
		}
	}
	b.WholeShare = min(wholeRows/max(b.AllRows, 1), 1)
	return b, stateBytes, nil
}
