package report

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/deferred"
	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/install"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner"
	"github.com/mqtd/mqtd/staging"
)

// Explanation tells how a query is maintained.
type Explanation struct {
	// Reason is why every refresh recomputes it, if it has no incremental plan.
	Reason string         `json:"reason,omitempty"`
	Parts  []planner.Part `json:"parts"`
	// Advice holds statements that create the indexes that would speed it up.
	Advice []string `json:"advice"`
	// Plan is PostgreSQL's, line by line, and SQL all that is installed for the MQT, likewise.
	Plan []string `json:"plan,omitempty"`
	SQL  []string `json:"sql,omitempty"`
}

// ExplainQuery plans a query in a transaction that it rolls back.
func ExplainQuery(ctx context.Context, db *pg.DB, query string) (explanation Explanation, err error) {
	m := &catalog.MQT{Table: config.Table{Refresh: config.RefreshDeferred, Method: config.MethodAuto}}
	if m.Query, err = planner.CleanQuery(query); err != nil {
		return explanation, err
	}
	if m.Settings, err = catalog.CurrentSettings(ctx, db, ""); err != nil {
		return explanation, err
	}
	if _, err := install.Open(ctx, db); err != nil {
		return explanation, err
	}
	err = db.Do(ctx, pg.Transaction{LockTimeout: pg.Patiently, Rollback: true}, func(tx pgx.Tx) error {
		if err := install.Borrow(ctx, tx); err != nil {
			return err
		}
		if err := install.CreateQueryView(ctx, tx, m); err != nil {
			return err
		}
		p, err := install.Plan(ctx, tx, m)
		if err == nil {
			explanation = Explanation{Reason: m.FullRefreshReason, Parts: p.Plan.Parts, Advice: p.Plan.Advice}
		}
		return err
	})
	return explanation, err
}

// ExplainOptions ask for more than the parts and the advice.
type ExplainOptions struct {
	// Plan adds PostgreSQL's plans.
	Plan bool
	// Analyze runs the refresh, and rolls it back.
	Analyze bool
	SQL     bool
}

// Explain tells how an MQT is maintained, and how PostgreSQL would run its refresh.
func Explain(ctx context.Context, db *pg.DB, m *catalog.MQT, options ExplainOptions) (explanation Explanation, err error) {
	if m.Broken {
		return explanation, fmt.Errorf("%s is broken: something that its query reads was dropped", m.Name)
	} else if m.HasOldCode {
		return explanation, fmt.Errorf("%s still runs old code; run mqtd install first", m.Name)
	}
	err = db.Do(ctx, pg.Transaction{Isolation: pgx.RepeatableRead, LockTimeout: pg.Patiently, Rollback: true, Concerns: m.ID}, func(tx pgx.Tx) error {
		if options.Analyze {
			if err := SeePending(ctx, db, tx, m); err != nil {
				return err
			}
		}
		description, err := catalog.Describe(ctx, tx, m.ID)
		if err != nil {
			return err
		}
		explanation = Explanation{Reason: m.FullRefreshReason, Parts: description.Parts, Advice: currentAdvice(ctx, tx, m, description)}
		if options.SQL {
			code, err := catalog.Code(ctx, tx, m.ID)
			if err != nil {
				return err
			}
			logs, err := catalog.LogsOf(ctx, tx, m.ID)
			for i := 0; i < len(logs) && err == nil; i++ {
				var statements []string
				statements, err = staging.LogCode(ctx, tx, logs[i])
				code += "\n-- A log, which other tables may share\n\n" + strings.Join(statements, ";\n\n") + ";\n"
			}
			if err != nil {
				return err
			}
			explanation.SQL = strings.Split(strings.TrimSuffix(code, "\n"), "\n")
		}
		if options.Plan {
			explanation.Plan, err = serverPlan(ctx, tx, m, description, options.Analyze)
		}
		return err
	})
	return explanation, err
}

// currentAdvice plans the query again, since indexes come and go. If that fails, the advice given at creation stands.
func currentAdvice(ctx context.Context, tx pgx.Tx, m *catalog.MQT, description catalog.Description) []string {
	advice, scratch := description.Advice, *m
	_ = pgx.BeginFunc(ctx, tx, func(tx pgx.Tx) error {
		p, err := install.Plan(ctx, tx, &scratch)
		if err == nil {
			advice = p.Plan.Advice
		}
		return err
	})
	return advice
}

func serverPlan(ctx context.Context, tx pgx.Tx, m *catalog.MQT, description catalog.Description, analyze bool) ([]string, error) {
	if description.OnShards {
		return []string{"Each shard plans its own steps on its worker. --sql prints them."}, nil
	}
	explain := "EXPLAIN "
	if analyze {
		explain = "EXPLAIN (ANALYZE) "
		if err := deferred.LockForWriting(ctx, tx, m); err != nil {
			return nil, err
		}
	}
	if !m.HasPlan() {
		if _, err := tx.Exec(ctx, m.Settings.Statements()); err != nil {
			return nil, err
		}
		lines, err := pg.Column[string](ctx, tx, explain+"TABLE "+m.ID.QueryView())
		return section("Run the query", lines), err
	}

	function := m.ID.Scratch()
	holes := sqltext.Holes{"drain": description.Drain, "arguments": description.Program.Input(description.Arguments), "id": m.ID.String(), "function": function}
	if err := pg.Run(ctx, tx, m.Settings.ForMerging().Statements(), description.Program.ExplainFunction(function, analyze), "SAVEPOINT undrained"); err != nil {
		return nil, err
	}
	drain, err := pg.Column[string](ctx, tx,
		explain+sqltext.Fill("WITH {drain} SELECT ROW({arguments}) FROM mqtd_batch, mqtd_internal.find_gap({id}) AS mqtd_found", holes))
	if err != nil {
		return nil, err
	}
	if _, err := tx.Exec(ctx, "ROLLBACK TO undrained"); err != nil {
		return nil, err
	}
	call := "WITH {drain} SELECT {function}({arguments}) FROM mqtd_batch, mqtd_internal.find_gap({id}) AS mqtd_found"
	if !analyze {
		call, holes["arguments"] = "SELECT {function}({arguments})", description.Program.Input(slices.Repeat([]string{"'{NULL}'"}, len(description.Arguments)))
	}
	steps, err := pg.Column[string](ctx, tx, sqltext.Fill(call, holes))
	return append(section("Drain the staging tables, and net their rows", drain), steps...), err
}

func section(title string, lines []string) []string {
	all := []string{title}
	for _, line := range lines {
		all = append(all, "  "+line)
	}
	return all
}
