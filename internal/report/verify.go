package report

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/citus"
	"github.com/mqtd/mqtd/deferred"
	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner"
)

// Verdict is how an MQT compares with its query.
type Verdict struct {
	Name  string `json:"name"`
	Equal bool   `json:"equal"`
	// Missing counts the query's rows that the table lacks, and Extra the reverse.
	Missing     int64    `json:"missing"`
	Extra       int64    `json:"extra"`
	MissingRows []string `json:"missing_rows"`
	ExtraRows   []string `json:"extra_rows"`
	// Note qualifies the verdict.
	Note string `json:"note,omitempty"`
}

// Verify compares an MQT, with its pending changes, to its query under one snapshot. Where SQL
// leaves a choice, any right answer passes.
func Verify(ctx context.Context, db *pg.DB, m *catalog.MQT) (verdict Verdict, err error) {
	if m.Broken {
		return verdict, fmt.Errorf("%s is broken: something that its query reads was dropped", m.Name)
	}
	if m.IsBare {
		return verdict, fmt.Errorf("%s has no plan to verify yet; mqtd install makes one, or says why it cannot", m.Name)
	}
	if m.Accrues() {
		return Verdict{Name: m.Name, Equal: true, Note: "not compared: it holds history that its query no longer gives"}, nil
	}
	db.Step("verifying " + m.Name)
	err = db.Do(ctx, pg.Transaction{Isolation: pgx.RepeatableRead, LockTimeout: pg.Patiently, Rollback: true, Concerns: m.ID}, func(tx pgx.Tx) error {
		if err := SeePending(ctx, db, tx, m); err != nil {
			return err
		}
		verdict, err = verify(ctx, tx, m)
		return err
	})
	if verdict.Name = m.Name; verdict.Note == "" && m.Freeze != "" {
		verdict.Note = "its frozen rows were not compared"
	}
	return verdict, err
}

func verify(ctx context.Context, tx pgx.Tx, m *catalog.MQT) (Verdict, error) {
	v, err := newVerifier(ctx, tx, m)
	if err != nil {
		return Verdict{}, err
	}
	verdict, err := v.strict.run(ctx, tx, v.query)
	switch {
	case err != nil || verdict.Equal:
		return verdict, err
	case !m.Filled && !m.Realtime:
		verdict.Note = "it has not been refreshed yet"
		return verdict, nil
	}
	if note, err := v.otherRightAnswer(ctx); err != nil || note != "" {
		return Verdict{Equal: err == nil, Note: note}, err
	}
	if !m.HasPlan() {
		verdict.Note = "its changes are not captured, so it differs whenever its sources have changed since its last refresh"
	} else if names := v.namesOf(func(l leeway) bool { return l.tangled }); names != "" {
		verdict.Note = "a difference in " + names + " may be no fault: give the aggregate beneath an ORDER BY"
	}
	return verdict, nil
}

// verifier holds what is needed to compare one MQT.
type verifier struct {
	tx      pgx.Tx
	m       *catalog.MQT
	plan    catalog.Description
	reader  *catalog.Reader
	request planner.Request
	trees   *catalog.Trees
	query   string
	// strict grants only the leeway that needs no look at the data.
	strict comparison
}

func newVerifier(ctx context.Context, tx pgx.Tx, m *catalog.MQT) (v verifier, err error) {
	view := m.ID.QueryView()
	v = verifier{tx: tx, m: m, reader: catalog.NewReader(tx, m.ID).Under(m.Settings), query: "TABLE " + view}
	if v.plan, err = catalog.Describe(ctx, tx, m.ID); err != nil {
		return v, err
	}
	if _, err := tx.Exec(ctx, catalog.PortableConstants); err != nil {
		return v, err
	}
	if v.request, err = v.reader.Request(ctx, view); err != nil {
		return v, err
	}
	if v.trees, err = catalog.ReadTrees(ctx, tx, view); err != nil {
		return v, err
	}
	v.strict = comparison{columns: v.request.Columns, leeways: leeways(v.trees, false), held: "SELECT " + sqltext.List(v.plan.Columns) + " FROM " + m.ID.TableView()}
	regions, err := catalog.PassedRegions(ctx, tx, m.ID)
	if v.strict.passed = regions.Passed; err != nil {
		return v, err
	}
	if v.plan.OnShards || m.IsDistributed {
		v.strict.held = "SELECT " + sqltext.List(v.plan.Columns) + " FROM " + citus.RowsOf(m.ID.TableView())
	} else if m.HasPlan() && (m.Filled || m.Realtime) {
		v.strict.held = deferred.WithPending(m, v.plan, !m.IsView())
	}
	if readsCitus, err := citus.SeePending(ctx, tx, m, v.plan); err != nil {
		return v, err
	} else if readsCitus {
		v.query = "SELECT * FROM " + citus.RowsOf(view)
	}
	_, err = tx.Exec(ctx, m.Settings.Statements())
	return v, err
}

// namesOf lists the columns whose leeway passes a test.
func (v verifier) namesOf(test func(leeway) bool) string {
	var names []string
	for i, l := range v.strict.leeways {
		if test(l) {
			names = append(names, v.request.Columns[i].Name)
		}
	}
	return strings.Join(names, ", ")
}

// otherRightAnswer says why a table that differs from one run of its query is right all the same, or nothing.
func (v verifier) otherRightAnswer(ctx context.Context) (note string, err error) {
	const broken = "the query leaves ties or an order open, and the table holds one of its right answers"
	planned := v.m.HasPlan() && v.m.NeedsReplan == ""
	query := v.query
	if planned && v.plan.Ties {
		query = v.plan.Canonical
		if verdict, err := v.strict.run(ctx, v.tx, query); err != nil || verdict.Equal {
			return broken, err
		}
	}
	tied := v.strict
	if tied.leeways = leeways(v.trees, true); !reflect.DeepEqual(tied.leeways, v.strict.leeways) {
		verdict, err := tied.run(ctx, v.tx, query)
		if err != nil {
			return "", err
		} else if verdict.Equal {
			if holds, err := v.holdsUntiedRows(ctx); !holds {
				return "", err
			}
			return broken, nil
		}
	}
	if planned && !v.plan.Arbitrary {
		return "", nil
	}
	return v.otherPick(ctx, tied, query)
}

// holdsUntiedRows tells whether the table has the right order wherever no tie excuses another.
func (v verifier) holdsUntiedRows(ctx context.Context) (bool, error) {
	if err := pg.Run(ctx, v.tx, catalog.PortableConstants, "SET LOCAL search_path = "+catalog.SafePath); err != nil {
		return false, err
	}
	untied, err := planner.Untied(ctx, v.reader, v.request)
	if unsupported := (*planner.Unsupported)(nil); errors.As(err, &unsupported) {
		return true, nil // There is no telling where its ties are.
	} else if err != nil {
		return false, err
	}
	if _, err := v.tx.Exec(ctx, v.m.Settings.Statements()); err != nil {
		return false, err
	}
	verdict, err := v.strict.run(ctx, v.tx, untied)
	return verdict.Missing == 0, err
}

// ownLimit matches the end of a query, as the server prints it, that has a LIMIT or an OFFSET of its own.
var ownLimit = regexp.MustCompile(`(\n (OFFSET|LIMIT) [^\n]+)+;$`)

// otherPick is otherRightAnswer for a query that picks or numbers rows with no ORDER BY at all.
func (v verifier) otherPick(ctx context.Context, rest comparison, query string) (note string, err error) {
	rest.ignores = func(l leeway) bool { return l.picked }
	verdict, err := rest.run(ctx, v.tx, query)
	// Any rows will do for a LIMIT, if they are the query's and there are as many.
	if err == nil && !verdict.Equal && verdict.Missing == verdict.Extra && limitsBlindly(v.trees.Root) && ownLimit.MatchString(v.request.Query) {
		verdict, err = rest.run(ctx, v.tx, ownLimit.ReplaceAllString(v.request.Query, ""))
		verdict.Equal = verdict.Extra == 0
	}
	if err == nil && verdict.Equal && v.namesOf(func(l leeway) bool { return l.numbering }) != "" && !limitsBlindly(v.trees.Root) {
		rest.ignores = func(l leeway) bool { return !l.numbering }
		verdict, err = rest.run(ctx, v.tx, query)
	}
	if err != nil || !verdict.Equal {
		return "", err
	}
	note = "the query picks or numbers rows in no order, and the table holds one of its right answers"
	if names := v.namesOf(func(l leeway) bool { return l.picked && !l.numbering }); names != "" {
		note = "the query picks or numbers rows in no order, so these columns were not compared: " + names
	}
	return note, nil
}
