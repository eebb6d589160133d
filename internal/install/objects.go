package install

import (
	"context"
	"crypto/md5"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd"
	"github.com/mqtd/mqtd/citus"
	"github.com/mqtd/mqtd/deferred"
	"github.com/mqtd/mqtd/immediate"
	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner/schema"
	"github.com/mqtd/mqtd/staging"
)

// objects are all that is installed for an MQT besides its definition, as statements.
type objects struct {
	*Planned
	sources []staging.Source
	// tables are the staging tables and stores, and state creates them.
	tables []stateTable
	state  []string
	// code creates what holds no rows, and view is what users read, if the MQT is a view.
	code, view  []string
	description catalog.Description
}

// stateTable is a staging table or a store.
type stateTable struct {
	name    string
	columns []schema.Column
}

// generate works out what a plan needs. It changes nothing.
func (p *Planned) generate(ctx context.Context, tx pgx.Tx, all catalog.MQTs) (o objects, err error) {
	m, plan := p.MQT, p.Plan
	o.Planned = p
	if o.sources, err = staging.Examine(ctx, tx, m, plan, all); err != nil {
		return o, err
	}
	anchored := []string{m.ID.QueryView(), plan.Output.View}
	o.code = slices.Clone(plan.Code)
	if p.shards != nil {
		o.code = append(p.shards.Objects(m.Settings.For(p.request)), o.code...)
	}
	for _, source := range o.sources {
		o.tables = append(o.tables, stateTable{source.ID.StagingTable(), source.StagedColumns()})
		o.state = slices.Concat(o.state, []string{source.CreateChangeType()}, source.CreateStagingTable())
		o.code, anchored = slices.Concat(o.code, source.NameFunctions(), []string{source.SetOptions()}), append(anchored, source.View)
	}
	for _, store := range plan.Stores {
		options := "fillfactor = 85"
		if store.Shifts {
			options = "fillfactor = " + catalog.ShiftingFillFactor
		}
		o.tables = append(o.tables, stateTable{store.Table, store.Columns})
		o.state = append(o.state, staging.CreateTable(store.Table, store.Columns, options))
	}
	o.code = slices.Concat(o.code, []string{anchor(m.ID, anchored...)}, o.functions(), o.grants())
	o.description = o.describe()
	if m.IsView() {
		o.view, err = o.createView(ctx, tx)
	}
	return o, err
}

// anchor is replaced in place, as the triggers would go with it.
func anchor(id catalog.ID, anchored ...string) string {
	return "CREATE OR REPLACE VIEW " + id.Anchor() + " AS SELECT FROM " + strings.Join(anchored, ", ") + " WHERE false"
}

// functions creates what runs the plan in the MQT's mode.
func (o objects) functions() []string {
	m, plan, settings := o.MQT, o.Plan, pinnedFor(o.sources, o.Settings.For(o.request))
	if o.shards != nil {
		return append(o.shards.Jobs(settings), deferred.RefreshFunctions(m, nil, o.shards.Routine())...)
	} else if m.IsDistributed {
		return append(citus.Unplanned(m, settings), deferred.RefreshFunctions(m, nil, deferred.Routine)...)
	}
	statements := deferred.Jobs(m, plan, o.sources, settings)
	if m.HasPlan() {
		statements = append(statements, deferred.PendingFunction(m, plan, o.sources, settings))
	}
	if m.Inline() {
		return slices.Concat(statements, deferred.RefreshFunctions(m, o.sources, immediate.RoutineOf(m)), immediate.Code(m, plan, o.sources, settings))
	}
	statements = append(statements, deferred.RefreshFunctions(m, o.sources, deferred.Routine)...)
	for _, source := range o.sources {
		if source.Capture != catalog.FromWAL && source.Log == 0 {
			statements = append(statements, source.CaptureFunction())
		}
	}
	return statements
}

func (o objects) grants() []string {
	statements := []string{MakePrivate(o.ID.Prefix())}
	if o.IsView() {
		// Readers call these through the view. No one else can name them.
		statements = append(statements, "GRANT EXECUTE ON FUNCTION "+strings.Join(append(slices.Clone(o.Plan.Output.Casts), o.ID.PendingFunction()), ", ")+" TO PUBLIC")
	}
	return statements
}

// MakePrivate keeps other roles from the hidden objects of an MQT or a feed.
func MakePrivate(prefix string) string {
	return "CALL mqtd_internal.make_private(" + sqltext.Literal("^"+prefix+"_") + ")"
}

// createView keeps the names that the view's columns have, and its options, which replacing a view resets.
func (o objects) createView(ctx context.Context, tx pgx.Tx) ([]string, error) {
	opening, err := viewOpening(ctx, tx, o.MQT)
	return []string{opening + "\n" + deferred.WithPending(o.MQT, o.description, false), addStandIns(o.MQT)}, err
}

// addStandIns lets an MQT's view be loaded from a dump that leaves out the hidden objects.
func addStandIns(m *catalog.MQT) string {
	return "SELECT mqtd_internal.add_stand_ins(" + sqltext.Literal(m.Relation) + ")"
}

// viewOpening starts the statement that creates or replaces an MQT's view. Until the MQT is published, its name may still be another's.
func viewOpening(ctx context.Context, tx pgx.Tx, m *catalog.MQT) (opening string, err error) {
	model := m.Stored
	if m.Published {
		model = m.Relation
	}
	err = tx.QueryRow(ctx, `
		SELECT concat('CREATE OR REPLACE VIEW ', $2::text, ' (', string_agg(quote_ident(attname), ', ' ORDER BY attnum), ')',
		              (SELECT ' WITH (' || array_to_string(reloptions, ', ') || ')' FROM pg_class WHERE oid = $1::regclass AND relkind = 'v'), ' AS')
		FROM pg_attribute WHERE attrelid = $1::regclass AND attnum > 0 AND NOT attisdropped`, model, m.Relation).Scan(&opening)
	return opening, err
}

func (o objects) describe() catalog.Description {
	plan, batch := o.Plan, staging.Selection{Takes: true, Budget: o.Budget()}.Of(o.sources)
	description := catalog.Description{
		Parts: plan.Parts, Advice: plan.Advice, Indexes: plan.Indexes, Program: plan.Program,
		Drain: batch.With, Arguments: batch.Arguments, Values: plan.Output.Values, Key: plan.OutputKey,
		Reload: plan.Reload, Canonical: plan.Canonical, Ties: plan.Ties, Unordered: plan.Unordered, Arbitrary: plan.Arbitrary,
		Shifts: plan.Shifts, OnShards: o.shards != nil,
	}
	for _, store := range plan.Stores {
		description.Stores = append(description.Stores, store.Table)
	}
	for _, column := range plan.Output.Columns {
		description.Columns = append(description.Columns, column.Name)
	}
	return description
}

// script prints all the objects. Each partition has triggers like those of its source's own table.
func (o objects) script() string {
	var triggers []string
	for _, source := range o.sources {
		member := catalog.Member{Number: source.ID.Number, Log: source.Log, Capture: source.Capture, Table: source.Table, Left: source.Capture == catalog.FromWAL}
		if source.IsHypertable {
			member.Hypertable = source.Table
		}
		triggers = append(triggers, createAll(wantedTriggers(o.MQT, member))...)
	}
	var script strings.Builder
	for _, section := range []struct {
		title      string
		statements []string
	}{
		{"State", o.state}, {"Code", o.code}, {"Triggers", append(triggers, createAll(guard(o.MQT))...)},
		{"Indexes", createIndexes(o.description, o.MQT)}, {"View", o.view},
	} {
		if len(section.statements) > 0 {
			script.WriteString("-- " + section.title + "\n\n" + strings.Join(section.statements, ";\n\n") + ";\n\n")
		}
	}
	return strings.TrimSuffix(script.String(), "\n")
}

// stateHash is that of the tables' names, and of the names and types of their columns.
func (o objects) stateHash() string {
	var shapes []string
	for _, table := range slices.SortedFunc(slices.Values(o.tables), func(a, b stateTable) int { return strings.Compare(a.name, b.name) }) {
		var columns []string
		for _, column := range table.columns {
			columns = append(columns, column.Name+" "+column.Type.Name)
		}
		shapes = append(shapes, table.name+" ("+strings.Join(columns, ", ")+")")
	}
	return fmt.Sprintf("%x", md5.Sum([]byte(strings.Join(shapes, "; "))))
}

func (o objects) record() catalog.Plan {
	return catalog.Plan{Generator: mqtd.Generator(), Code: o.script(), StateHash: o.stateHash(), WholeRows: o.Plan.WholeRows, Description: o.description}
}

// createState creates the staging tables and stores, and records the sources.
func (o objects) createState(ctx context.Context, tx pgx.Tx) error {
	if err := pg.Run(ctx, tx, o.state...); err != nil {
		return err
	}
	return o.joinLogs(ctx, tx)
}

// joinLogs records the sources, creates the logs that are not there yet, and has the MQT read them from now on.
func (o objects) joinLogs(ctx context.Context, tx pgx.Tx) error {
	for _, source := range o.sources {
		if source.Log != 0 {
			isNew, err := catalog.SaveLog(ctx, tx, source.Record())
			if err == nil && isNew {
				err = createLog(ctx, tx, source.Log)
			}
			if err != nil {
				return err
			}
		}
		if err := catalog.SaveSource(ctx, tx, source.Record()); err != nil {
			return err
		}
	}
	return catalog.StartReading(ctx, tx, o.ID)
}

func createLog(ctx context.Context, tx pgx.Tx, id catalog.LogID) error {
	statements, err := staging.CreateLog(ctx, tx, id)
	if err != nil {
		return err
	}
	return pg.Run(ctx, tx, append(statements, MakePrivate(id.Prefix()))...)
}

// createCode leaves an inline MQT's writers with the given duty.
func (o objects) createCode(ctx context.Context, tx pgx.Tx, duty catalog.Duty, needsRecompute string) error {
	if err := pg.Run(ctx, tx, o.code...); err != nil {
		return err
	}
	if err := catalog.PutCopyFirst(ctx, tx, o.ID); err != nil {
		return err
	}
	if err := catalog.SavePlan(ctx, tx, o.MQT, o.record()); err != nil {
		return err
	}
	if o.Inline() {
		if err := immediate.SetDuty(ctx, tx, o.ID, duty); err != nil {
			return err
		}
	}
	if err := pg.Run(ctx, tx, createAll(guard(o.MQT))...); err != nil {
		return err
	}
	o.NeedsReplan, o.Broken, o.HasOldCode = "", false, false
	if err := o.startWatching(ctx, tx, needsRecompute); err != nil {
		return err
	}
	return Protect(ctx, tx)
}

// Create installs all that a new MQT needs, except its view, its indexes and the triggers on its sources. Its query view and its table must exist.
func Create(ctx context.Context, tx pgx.Tx, all catalog.MQTs, m *catalog.MQT) (catalog.Description, error) {
	p, err := Plan(ctx, tx, m)
	if err != nil {
		return catalog.Description{}, err
	}
	if reason, err := p.SourceObstacle(ctx, tx); err != nil {
		return catalog.Description{}, err
	} else if reason != "" {
		return catalog.Description{}, errors.New(reason + "; --method complete needs no capture")
	}
	o, err := p.generate(ctx, tx, all)
	if err == nil {
		err = o.createState(ctx, tx)
	}
	if err == nil {
		err = o.createCode(ctx, tx, catalog.DutyStage, "it has not been loaded yet")
	}
	return o.description, err
}

// CreateView creates the view of a new MQT that is one.
func CreateView(ctx context.Context, tx pgx.Tx, m *catalog.MQT) error {
	description, err := catalog.Describe(ctx, tx, m.ID)
	if err != nil {
		return err
	}
	opening, err := viewOpening(ctx, tx, m)
	if err != nil {
		return err
	}
	// It must not replace a view that has taken the name meanwhile.
	return pg.Run(ctx, tx, strings.Replace(opening, " OR REPLACE", "", 1)+"\n"+deferred.WithPending(m, description, false), addStandIns(m))
}

// Protect closes what a restore, or a new policy on a source, has left open of the hidden objects.
func Protect(ctx context.Context, tx pgx.Tx) error {
	statements, err := Unprotected(ctx, tx)
	if err != nil {
		return err
	}
	return pg.Run(ctx, tx, statements...)
}

// Unprotected returns the statements that Protect would run. On a standby there are none.
func Unprotected(ctx context.Context, q pg.Querier) ([]string, error) {
	return pg.Column[string](ctx, q, `
		SELECT * FROM (SELECT mqtd_internal.restored_grants() UNION ALL SELECT mqtd_internal.unprotected_tables()) AS statements
		WHERE NOT pg_catalog.pg_is_in_recovery()`)
}
