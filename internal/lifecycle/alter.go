package lifecycle

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/install"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/internal/schedule"
)

// Altered is what Alter did.
type Altered struct {
	// Changed names the options that differ, as the config file spells them.
	Changed []string
	// Rebuilt is nil if only the catalog changed.
	Rebuilt *Created
}

// Definition is an MQT's options in the form that Alter takes, with the query left as it is.
func Definition(all catalog.MQTs, m *catalog.MQT) config.Table {
	table := m.Table
	table.Query, table.Freeze, table.Expire = "", m.PresentFreeze, m.PresentExpire
	for _, id := range m.WaitsFor {
		if other := all.ByID(id); other != nil && other.Relation != "" {
			table.DependsOn = append(table.DependsOn, other.Relation)
		}
	}
	return table
}

// Alter gives an MQT new options, and a new query unless that is empty. An empty time zone stays
// too. Readers and writers go on meanwhile, and if it fails the MQT is as it was.
func Alter(ctx context.Context, db *pg.DB, all catalog.MQTs, m *catalog.MQT, table config.Table, force bool) (altered Altered, err error) {
	if err := install.CheckOptions(table); err != nil {
		return altered, err
	}
	waitsFor, err := resolveDependencies(ctx, db, all, table.DependsOn)
	if err != nil {
		return altered, err
	}
	settings, err := AlteredSettings(ctx, db, m, table)
	if err != nil {
		return altered, err
	}
	structural := StructuralChanges(m, table, settings)
	altered.Changed = slices.Concat(structural, TimingChanges(m, table, SameSet(waitsFor, m.WaitsFor)))
	if len(structural) == 0 {
		return altered, retime(ctx, db, m, table, waitsFor)
	}
	b, err := Replacement(ctx, db, m, table, settings, force)
	if err != nil {
		return altered, err
	}
	created, err := b.Build(ctx, db)
	altered.Rebuilt = &created
	return altered, err
}

// AlteredSettings are this connection's for a new query, and otherwise those that the old one was written under.
func AlteredSettings(ctx context.Context, db *pg.DB, m *catalog.MQT, table config.Table) (catalog.Settings, error) {
	settings, err := catalog.CurrentSettings(ctx, db, cmp.Or(table.Timezone, m.Timezone))
	if err != nil || table.Query != "" {
		return settings, err
	}
	return m.Settings.With("TimeZone", settings["TimeZone"]), nil
}

// StructuralChanges are those that need a rebuild.
func StructuralChanges(m *catalog.MQT, table config.Table, settings catalog.Settings) []string {
	return config.Differing(
		config.Difference{Key: "query", Differs: table.Query != ""},
		config.Difference{Key: "refresh", Differs: table.Refresh != m.Refresh},
		config.Difference{Key: "method", Differs: table.Method != m.Method},
		config.Difference{Key: "realtime", Differs: table.Realtime != m.Realtime},
		config.Difference{Key: "capture", Differs: table.Capture != m.Capture},
		config.Difference{Key: "inserts_only", Differs: table.InsertsOnly != m.InsertsOnly && !m.OverInlet},
		config.Difference{Key: "freeze", Differs: table.Freeze != m.Freeze && table.Freeze != m.PresentFreeze},
		config.Difference{Key: "expire", Differs: table.Expire != m.Expire && table.Expire != m.PresentExpire},
		config.Difference{Key: "timezone", Differs: settings["TimeZone"] != m.Timezone},
	)
}

// TimingChanges are those that only the catalog knows of.
func TimingChanges(m *catalog.MQT, table config.Table, sameDependencies bool) []string {
	return config.Differing(
		config.Difference{Key: scheduleKey(cmp.Or(table.Schedule, m.Schedule)), Differs: plainSchedule(table.Schedule) != plainSchedule(m.Schedule)},
		config.Difference{Key: "depends_on", Differs: !sameDependencies},
		config.Difference{Key: "timeout", Differs: table.Timeout.Microseconds() != m.Timeout.Microseconds()},
	)
}

func scheduleKey(text string) string {
	if schedule.LagOf(text) > 0 {
		return "lag"
	}
	return "schedule"
}

func plainSchedule(text string) string {
	if parsed, err := schedule.Parse(text); err == nil {
		return parsed.String()
	}
	return text
}

// SameSet tells whether two lists hold the same values.
func SameSet[T cmp.Ordered](a, b []T) bool {
	return slices.Equal(slices.Compact(slices.Sorted(slices.Values(a))), slices.Compact(slices.Sorted(slices.Values(b))))
}

func retime(ctx context.Context, db *pg.DB, m *catalog.MQT, table config.Table, waitsFor []catalog.ID) error {
	return db.Do(ctx, pg.Transaction{LockTimeout: pg.Patiently, Concerns: m.ID}, func(tx pgx.Tx) error {
		if plainSchedule(table.Schedule) != plainSchedule(m.Schedule) {
			if err := catalog.ClearDue(ctx, tx, m.ID); err != nil {
				return err
			}
		}
		all, err := catalog.LoadForRewiring(ctx, tx, m)
		if err != nil {
			return err
		}
		if err := all.CheckCycle(m, slices.Concat(m.Reads, waitsFor)); err != nil {
			return err
		}
		return catalog.SetTiming(ctx, tx, m.ID, table, waitsFor)
	})
}

// Replacement is the blueprint of an MQT's successor.
func Replacement(ctx context.Context, db *pg.DB, m *catalog.MQT, table config.Table, settings catalog.Settings, force bool) (b Blueprint, err error) {
	if m.Broken && table.Query == "" {
		return b, fmt.Errorf("%s is broken: something that its query reads was dropped; give it a new query", m.Name)
	}
	history := inherit(m, table, settings, force)
	if history.publications, err = catalog.PublicationsOf(ctx, db, m.Stored); err != nil {
		return b, err
	}
	all, err := catalog.Load(ctx, db)
	if err != nil {
		return b, err
	}
	history.readers = all.Where(func(above *catalog.MQT) bool {
		return above.InsertsOnly && above.Published && slices.Contains(above.Reads, m.ID)
	}).Names()
	// If it takes rows, only the new query can tell the whole loss.
	if err := history.refuse(); err != nil && !history.takesRows() {
		return b, err
	}
	table.Name, table.NoData = m.Name, !m.Filled
	b = Blueprint{table: table, settings: settings, history: history, replaces: &predecessor{Place: m.Place(), mqt: m, force: force}}
	if b.name, err = db.ParseName(ctx, m.Relation); err != nil || table.Query != "" {
		return b, err
	}
	b.replaces.query = m.Query
	err = db.Do(ctx, pg.Transaction{LockTimeout: pg.Patiently, Concerns: m.ID}, func(tx pgx.Tx) (err error) {
		b.table.Query, err = PresentQuery(ctx, tx, m)
		return err
	})
	return b, err
}

// PresentQuery is an MQT's query with the names that its sources and its own columns have now.
func PresentQuery(ctx context.Context, tx pgx.Tx, m *catalog.MQT) (query string, err error) {
	if _, err := tx.Exec(ctx, catalog.PortableConstants); err != nil {
		return "", err
	}
	err = tx.QueryRow(ctx, `
		SELECT CASE WHEN bool_and(shown.attname = selected.attname) THEN mqtd_internal.query_text($1::regclass)
		       ELSE format('SELECT * FROM (%s) AS query (%s)', rtrim(mqtd_internal.query_text($1::regclass), ';'), string_agg(quote_ident(shown.attname), ', ' ORDER BY attnum)) END
		FROM pg_attribute AS selected JOIN pg_attribute AS shown USING (attnum)
		WHERE selected.attrelid = $1::regclass AND shown.attrelid = $2::regclass AND attnum > 0`, m.ID.QueryView(), m.Relation).Scan(&query)
	return query, err
}
