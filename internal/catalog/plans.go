package catalog

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/planner"
)

// Description is what explain, verify and reload need of a plan.
type Description struct {
	Parts   []planner.Part  `json:"parts"`
	Advice  []string        `json:"advice"`
	Indexes []planner.Index `json:"indexes"`
	Stores  []string        `json:"stores"`
	Program planner.Program `json:"program"`
	// Drain is the WITH list that takes the staged changes, and Arguments hand them to Program.
	Drain     string   `json:"drain"`
	Arguments []string `json:"arguments"`
	// Columns and Values are those of planner.Output, and Key is the plan's OutputKey.
	Columns   []string       `json:"columns"`
	Values    []string       `json:"values"`
	Key       []int          `json:"key"`
	Reload    planner.Reload `json:"reload"`
	Canonical string         `json:"canonical"`
	Ties      bool           `json:"ties"`
	Unordered bool           `json:"unordered"`
	Arbitrary bool           `json:"arbitrary"`
	Shifts    bool           `json:"shifts,omitempty"`
	// OnShards is set when the shards of a Citus cluster take the changes. Program is then the coordinator's part.
	OnShards bool `json:"on_shards,omitempty"`
}

// ShiftingFillFactor is for a table whose rows shift. It leaves room to rewrite half of a page's rows on that page,
// which spares them new entries in the indexes.
const ShiftingFillFactor = "66"

// Plan is the record of what is installed for an MQT.
type Plan struct {
	// Generator made it or last checked it.
	Generator string
	// Code is all that was installed, as SQL. It is empty in format 1, and once a broken MQT has lost its code.
	Code string
	// StateHash is that of the names and columns of its staging tables and stores.
	StateHash   string
	WholeRows   bool
	Description Description
}

// Describe reads the description of an MQT's plan.
func Describe(ctx context.Context, q pg.Querier, id ID) (description Description, err error) {
	err = q.QueryRow(ctx, "SELECT description FROM mqtd_internal.plans WHERE mqt = $1", int(id)).Scan(&description)
	return description, err
}

// Code reads all that was installed for an MQT.
func Code(ctx context.Context, q pg.Querier, id ID) (code string, err error) {
	err = q.QueryRow(ctx, "SELECT code FROM mqtd_internal.plans WHERE mqt = $1", int(id)).Scan(&code)
	return code, err
}

// LockPlan reads an MQT's plan, once no refresh is running its code.
func LockPlan(ctx context.Context, tx pgx.Tx, id ID) (plan Plan, err error) {
	err = tx.QueryRow(ctx, "SELECT generator, code, state_hash, whole_rows, description FROM mqtd_internal.plans WHERE mqt = $1 FOR UPDATE",
		int(id)).Scan(&plan.Generator, &plan.Code, &plan.StateHash, &plan.WholeRows, &plan.Description)
	return plan, err
}

// SavePlan stores a plan, and what planning has found out about its MQT.
func SavePlan(ctx context.Context, tx pgx.Tx, m *MQT, plan Plan) error {
	_, err := tx.Exec(ctx, `
		WITH defined AS (
		  UPDATE mqtd_internal.mqts SET inserts_only = $10, settings = $11, reads = ARRAY(
		    SELECT id FROM mqtd_internal.mqts JOIN mqtd_internal.relations_of(to_regclass($12)) AS used ON used.relation IN (mqts.relation, stored) ORDER BY id)
		  WHERE id = $1
		)
		INSERT INTO mqtd_internal.plans (mqt, generator, code, state_hash, whole_rows, description, full_refresh_reason, reads_clock, indexed)
		VALUES ($1, $2, $3, $4, $5, $6, nullif($7, ''), $8, $9)
		ON CONFLICT (mqt) DO UPDATE SET (generator, code, state_hash, whole_rows, description, full_refresh_reason, reads_clock, indexed) =
		  ($2, $3, $4, $5, $6, nullif($7, ''), $8, $9)`,
		int(m.ID), plan.Generator, plan.Code, plan.StateHash, plan.WholeRows, asJSON(plan.Description), m.FullRefreshReason, m.ReadsClock, m.Indexed,
		m.InsertsOnly, asJSON(m.Settings), m.ID.QueryView())
	return err
}

// MarkIndexed returns the plan's description, unless someone else has built its indexes.
func MarkIndexed(ctx context.Context, tx pgx.Tx, id ID) ([]Description, error) {
	return pg.Column[Description](ctx, tx, "UPDATE mqtd_internal.plans SET indexed = true WHERE mqt = $1 AND NOT indexed RETURNING description", int(id))
}

// AddToRecomputeTime adds a time for each row of some tables to what recomputing an MQT is known to take.
func AddToRecomputeTime(ctx context.Context, tx pgx.Tx, id ID, tables []string, millisecondsPerRow float64) error {
	_, err := tx.Exec(ctx, `
		UPDATE mqtd_internal.states
		SET complete_ms = complete_ms + $3::float8 * (SELECT sum(greatest(reltuples, 0)) FROM pg_class WHERE oid = ANY ($2::regclass[]::oid[]))
		WHERE mqt = $1`, int(id), tables, millisecondsPerRow)
	return err
}

// Standing is how far an MQT's state and staged changes can be trusted.
type Standing struct {
	// NeedsRecompute says why its state is of no use, and Gap that or what its triggers may have missed.
	NeedsRecompute, Gap string
	// HasUnstagedRows is set when a partition has joined or been emptied, which a refresh finds in the catalogs.
	HasUnstagedRows bool
	// Duty is that of its writers, if it is inline.
	Duty Duty
}

// Duty is what the writers of an inline MQT do with their changes.
type Duty string

// The duties.
const (
	DutyMerge Duty = "merge"
	// DutyStage leaves the merging to a refresh that catches up.
	DutyStage Duty = "stage"
	// DutyRecompute holds while its plan is of no use.
	DutyRecompute Duty = "recompute"
)

// FindStanding compares the catalogs with what an MQT's last refresh saw.
func FindStanding(ctx context.Context, tx pgx.Tx, id ID) (s Standing, err error) {
	var inFormat1 bool
	if err := tx.QueryRow(ctx, "SELECT generator = '' FROM mqtd_internal.plans WHERE mqt = $1", int(id)).Scan(&inFormat1); err != nil {
		return s, err
	}
	from := `(
		SELECT coalesce(needs_replan, needs_recompute), gap, truncated OR mqtd_internal.members_changed(mqt), duty
		FROM mqtd_internal.states LEFT JOIN mqtd_internal.duties USING (mqt), mqtd_internal.find_gap(mqt) WHERE mqt = ` + id.String() + ")"
	if inFormat1 {
		from = id.object("standing") + "()" // Its migration made this.
	}
	err = tx.QueryRow(ctx, "SELECT coalesce(flag, ''), coalesce(gap, ''), unstaged, coalesce(duty, '') FROM "+from+" AS _ (flag, gap, unstaged, duty)").
		Scan(&s.NeedsRecompute, &s.Gap, &s.HasUnstagedRows, &s.Duty)
	return s, err
}

// StartWatching takes the catalogs as they are now for those that an MQT's plan and state go with.
func StartWatching(ctx context.Context, tx pgx.Tx, id ID, needsRecompute string) error {
	_, err := tx.Exec(ctx, `
		UPDATE mqtd_internal.states
		SET (views, functions, enums, definitions, observed, needs_replan, needs_recompute) = (
		  SELECT views, functions, enums, definitions, mqtd_internal.observe(watched), NULL, nullif($2, '')
		  FROM mqtd_internal.watch(states) AS watched)
		WHERE mqt = $1`, int(id), needsRecompute)
	return err
}

// HasOldCode tells whether an MQT or a feed is still to be upgraded to the generator that is installed.
func HasOldCode(ctx context.Context, q pg.Querier) (some bool, err error) {
	err = q.QueryRow(ctx, `
		SELECT EXISTS (
		  SELECT generator FROM mqtd_internal.plans UNION SELECT generator FROM mqtd_internal.feeds EXCEPT TABLE mqtd_internal.generator)`).Scan(&some)
	return some, err
}

// Unindexed lists the MQTs in use whose plan is today's and lacks its indexes. On a standby, which cannot build them, there are none.
func Unindexed(ctx context.Context, q pg.Querier) ([]ID, error) {
	return pg.Column[ID](ctx, q, `
		SELECT id FROM mqtd_internal.plans JOIN mqtd_internal.mqts ON id = mqt
		WHERE NOT plans.indexed AND published AND generator = (TABLE mqtd_internal.generator)
		  AND NOT mqtd_internal.is_broken(id) AND NOT pg_catalog.pg_is_in_recovery()`)
}

// LockIfIdle keeps others from refreshing, planning or indexing an MQT, unless one of them is at it.
func LockIfIdle(ctx context.Context, tx pgx.Tx, id ID) (locked bool, err error) {
	tag, err := tx.Exec(ctx, "SELECT FROM mqtd_internal.plans JOIN mqtd_internal.states USING (mqt) WHERE mqt = $1 FOR NO KEY UPDATE SKIP LOCKED", int(id))
	return tag.RowsAffected() > 0, err
}

// PlanIndexes returns the qualified names of the indexes that an MQT's plans have built, by their own names.
func PlanIndexes(ctx context.Context, tx pgx.Tx, id ID) (names map[string]string, err error) {
	err = tx.QueryRow(ctx, "SELECT coalesce(jsonb_object_agg(relname, oid::regclass), '{}') FROM pg_class WHERE relkind = 'i' AND relname LIKE $1 AND starts_with(relname, $2)",
		id.IndexPrefix()+"%", id.IndexPrefix()).Scan(&names)
	return names, err
}

// UnpackFormat1 rewrites what an MQT of format 1 has staged as today's staging tables hold it. Its migration made the function.
func UnpackFormat1(ctx context.Context, tx pgx.Tx, id ID) error {
	return pg.Run(ctx, tx, "SELECT "+id.object("unpack")+"()")
}
