// Package lifecycle creates, alters, adopts, upgrades and drops MQTs while readers and writers go on, and refreshes stacks of them.
package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/deferred"
	"github.com/mqtd/mqtd/immediate"
	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/install"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner"
	"github.com/mqtd/mqtd/staging/wal"
)

// Created is a new MQT.
type Created struct {
	MQT     *catalog.MQT
	Plan    catalog.Description
	Sources []catalog.Source
	// Load is nil if it was created empty.
	Load *catalog.Run
	// KeptHistory is set if it took over rows from the MQT that it replaced.
	KeptHistory bool
	// Lost is what force let it lose.
	Lost []string
}

// Create makes and fills an MQT. Writers go on meanwhile, and its name appears only once it is whole.
func Create(ctx context.Context, db *pg.DB, table config.Table) (Created, error) {
	b, err := Creation(ctx, db, table)
	if err != nil {
		return Created{}, err
	}
	return b.Build(ctx, db)
}

// Blueprint is an MQT to build.
type Blueprint struct {
	table    config.Table
	name     pg.Name
	settings catalog.Settings
	// Applied is set for a table that mqtd apply creates.
	Applied bool
	// replaces is what has the name now, if anything does.
	replaces *predecessor
	// history is set if that is an MQT.
	history *inheritance
}

// Creation is the blueprint of a new MQT.
func Creation(ctx context.Context, db *pg.DB, table config.Table) (b Blueprint, err error) {
	b.table = table
	if b.name, err = db.ParseName(ctx, table.Name); err != nil {
		return b, err
	}
	if taken, err := db.Resolve(ctx, b.name.String()); err != nil {
		return b, err
	} else if taken != "" {
		return b, fmt.Errorf("the name %s is taken; choose another, or drop what has it", table.Name)
	}
	b.settings, err = catalog.CurrentSettings(ctx, db, table.Timezone)
	return b, err
}

// Query is the text that it is built from.
func (b Blueprint) Query() string { return b.table.Query }

// draft checks what needs no database, and returns the MQT without an ID.
func (b Blueprint) draft() (m *catalog.MQT, err error) {
	if err := install.CheckOptions(b.table); err != nil {
		return nil, err
	}
	m = &catalog.MQT{Table: b.table, Settings: b.settings, Applied: b.Applied}
	m.Query, err = planner.CleanQuery(m.Query)
	return m, err
}

// Build makes an MQT under a hidden name, and then gives it its own in one short transaction.
// If anything fails before that, it takes away all that it made; if mqtd dies, Tidy does.
func (b Blueprint) Build(ctx context.Context, db *pg.DB) (created Created, err error) {
	m, err := b.draft()
	if err != nil {
		return created, err
	}
	if err := install.Shared(ctx, db, install.Options{}); err != nil {
		return created, err
	}
	if err := install.RefuseOpenPublications(ctx, db, b.name.Schema); err != nil {
		return created, err
	}
	all, err := catalog.Load(ctx, db)
	if err != nil {
		return created, err
	}
	if m.WaitsFor, err = resolveDependencies(ctx, db, all, m.DependsOn); err != nil {
		return created, err
	}
	if m.Capture == config.CaptureLogical {
		if err := wal.Check(ctx, db); err != nil {
			return created, err
		}
	}
	if err := db.Do(ctx, pg.Transaction{LockTimeout: pg.Patiently, Concerns: b.replaces.id()}, func(tx pgx.Tx) (err error) {
		m.ID, err = catalog.NewID(ctx, tx, b.name, m)
		return err
	}); err != nil {
		return created, err
	}
	ctx, release, err := catalog.Claim(ctx, db, m.ID)
	if err != nil {
		return created, err
	}
	defer release()
	defer releaseWAL(ctx, db)

	db.Step("planning " + m.Name)
	if err := db.Do(ctx, pg.Transaction{LockTimeout: pg.Patiently, Concerns: b.replaces.id()}, func(tx pgx.Tx) (err error) {
		created.Plan, err = b.define(ctx, tx, all, m)
		return err
	}); err != nil {
		return created, err
	}
	created.MQT, created.KeptHistory, created.Lost = m, b.history.takesRows(), b.Losses()
	if created.Sources, err = catalog.Sources(ctx, db, m.ID); err != nil {
		return created, err
	}
	if created.Load, err = b.fill(ctx, db, m); err == nil {
		err = immediate.Loaded(ctx, db, m)
	}
	if err == nil {
		err = b.finish(ctx, db, m)
	}
	if err != nil {
		undoing, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
		defer cancel()
		if undone := discard(undoing, db, m.ID); undone != nil {
			db.Notice("the next mqtd command will clear away what is left of " + m.Name)
		}
		if failure := (*deferred.Failure)(nil); errors.As(err, &failure) {
			err = fmt.Errorf("fill %s: %w", m.Name, failure.Err)
		}
	}
	return created, err
}

// Try has the server resolve the query, within a trial. If that reads only what is ready, it goes on to install all that the MQT needs.
func (b Blueprint) Try(ctx context.Context, tx pgx.Tx, all catalog.MQTs, id catalog.ID, ready func(reads []string) (bool, error)) error {
	m, err := b.draft()
	if err != nil {
		return err
	}
	m.ID = id
	if err := install.CreateQueryView(ctx, tx, m); err != nil {
		return err
	}
	reads, err := catalog.RelationsOf(ctx, tx, id.QueryView())
	if err != nil {
		return err
	}
	if isReady, err := ready(reads); err != nil || !isReady {
		return err
	}
	_, err = b.define(ctx, tx, all, m)
	return err
}

// define creates an MQT's query view, its empty table and all that its plan needs, except triggers.
func (b Blueprint) define(ctx context.Context, tx pgx.Tx, all catalog.MQTs, m *catalog.MQT) (description catalog.Description, err error) {
	if !b.history.takesRows() {
		return b.defineOnce(ctx, tx, all, m)
	}
	// Only the new plan tells whether it can take over the old one's stores.
	for {
		m.AddedBy = nil
		if err := pgx.BeginFunc(ctx, tx, func(attempt pgx.Tx) (err error) {
			description, err = b.defineOnce(ctx, attempt, all, m)
			return err
		}); !errors.Is(err, errMatchAgain) {
			return description, err
		}
	}
}

func (b Blueprint) defineOnce(ctx context.Context, tx pgx.Tx, all catalog.MQTs, m *catalog.MQT) (description catalog.Description, err error) {
	if err := install.CreateQueryView(ctx, tx, m); err != nil {
		return description, err
	}
	if err := catalog.ResolveHorizons(ctx, tx, m); err != nil {
		return description, err
	}
	if err := b.history.match(ctx, tx, m); err != nil {
		return description, err
	}
	isView, err := install.NeedsView(ctx, tx, m)
	if err != nil {
		return description, err
	}
	// It is made in its own schema, to get that schema's default privileges.
	m.Stored = sqltext.Ident(b.name.Schema, m.ID.UnfinishedName())
	if isView {
		m.Stored = m.ID.StoredTable()
	}
	if m.Relation, err = pg.Spell(ctx, tx, b.name); err != nil {
		return description, err
	}
	if err := pg.Run(ctx, tx,
		"CREATE TABLE "+m.Stored+" WITH (fillfactor = "+immediate.LoadingFillFactor(m)+") AS TABLE "+m.ID.QueryView()+" WITH NO DATA",
		"ALTER TABLE "+m.Stored+" REPLICA IDENTITY FULL",
	); err != nil {
		return description, err
	}
	if err := catalog.Insert(ctx, tx, m); err != nil {
		return description, err
	}
	passed, err := b.history.bounds(ctx, tx)
	if err != nil {
		return description, err
	}
	if err := catalog.SaveHorizons(ctx, tx, m, passed); err != nil {
		return description, err
	}
	if err := catalog.TieQuery(ctx, tx, m.ID); err != nil {
		return description, err
	}
	if description, err = install.Create(ctx, tx, all, m); err != nil {
		return description, err
	}
	if description.Shifts {
		if err := pg.Run(ctx, tx, "ALTER TABLE "+m.Stored+" SET (fillfactor = "+catalog.ShiftingFillFactor+")"); err != nil {
			return description, err
		}
	}
	if err := refuseUnrestorable(ctx, tx, m); err != nil {
		return description, err
	}
	if err := withholdDefaultGrants(ctx, tx, m, m.Stored); err != nil || b.replaces == nil {
		return description, err
	}
	if err := b.history.matchStores(ctx, tx, m, b.replaces.query != ""); err != nil {
		return description, err
	}
	if err := b.history.checkFormulas(ctx, tx, m); err != nil {
		return description, err
	}
	if err := b.history.checkExpiry(ctx, tx, m); err != nil {
		return description, err
	}
	if b.history != nil {
		if err := b.history.refuse(); err != nil {
			return description, err
		}
	}
	return description, b.rehearse(ctx, tx, m)
}

// fill commits the triggers, and only then loads: a change is either in the load's snapshot, or staged after it.
func (b Blueprint) fill(ctx context.Context, db *pg.DB, m *catalog.MQT) (*catalog.Run, error) {
	if m.Freeze != "" && !m.NoData {
		if err := refreshBeneath(ctx, db, m); err != nil {
			return nil, err
		}
	}
	db.Step("installing triggers for " + m.Name)
	if err := install.CreateTriggers(ctx, db, m); err != nil {
		return nil, err
	}
	if b.replaces != nil {
		return b.fillReplacement(ctx, db, m)
	}
	if m.NoData {
		return nil, install.Index(ctx, db, m)
	}
	run, err := catchUp(ctx, db, deferred.Job{MQT: m, Method: deferred.Auto})
	return &run, err
}

func (b Blueprint) finish(ctx context.Context, db *pg.DB, m *catalog.MQT) error {
	if b.replaces != nil {
		return b.takeOver(ctx, db, m)
	}
	return db.Do(ctx, pg.Transaction{Concerns: m.ID}, func(tx pgx.Tx) error { return publish(ctx, tx, m, b.name) })
}

// publish gives a finished MQT its name.
func publish(ctx context.Context, tx pgx.Tx, m *catalog.MQT, name pg.Name) (err error) {
	if m.IsView() {
		err = install.CreateView(ctx, tx, m)
	} else {
		err = pg.Propagate(ctx, tx, "ALTER TABLE "+m.Stored+" RENAME TO "+sqltext.Ident(name.Relation))
	}
	if err != nil {
		return err
	}
	if err := withholdDefaultGrants(ctx, tx, m, name.String()); err != nil {
		return err
	}
	if err := catalog.SetDefaultComment(ctx, tx, name.String(), true); err != nil {
		return err
	}
	return catalog.Publish(ctx, tx, m, name)
}

// withholdDefaultGrants keeps default privileges from opening to all a table that holds rows which
// row-level security keeps from some.
func withholdDefaultGrants(ctx context.Context, tx pgx.Tx, m *catalog.MQT, relation string) error {
	if protected, err := catalog.ProtectedOrigins(ctx, tx, m.ID); err != nil || len(protected) == 0 {
		return err
	}
	return revokeAll(ctx, tx, relation)
}

func resolveDependencies(ctx context.Context, db *pg.DB, all catalog.MQTs, names []string) ([]catalog.ID, error) {
	var ids []catalog.ID
	for _, name := range names {
		m, err := all.Find(ctx, db, name)
		if err != nil {
			return nil, fmt.Errorf("--depends-on: %w", err)
		}
		ids = append(ids, m.ID)
	}
	return ids, nil
}
