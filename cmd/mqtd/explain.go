package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/install"
	"github.com/mqtd/mqtd/internal/report"
	"github.com/mqtd/mqtd/planner"
)

func (a *app) explainTable() *cobra.Command {
	var options report.ExplainOptions
	command := &cobra.Command{
		Use: "table NAME", Short: "Tell how a table is maintained, and show PostgreSQL's plan for its refresh", Args: cobra.ExactArgs(1),
		RunE: a.withTable(func(ctx context.Context, _ catalog.MQTs, m *catalog.MQT) error {
			// On a terminal, the plans would scroll the summary out of sight.
			options.Plan = options.Plan || options.Analyze || a.asJSON || !term.IsTerminal(int(os.Stdout.Fd()))
			explanation, err := report.Explain(ctx, a.db, m, options)
			if err != nil {
				return err
			}
			statuses, err := catalog.Statuses(ctx, a.db, catalog.MQTs{m})
			if err != nil {
				return err
			}
			return show(a, explanation, func(e report.Explanation) string {
				text := standingText(statuses) + explanationText(e, false)
				if !options.Plan {
					text += "--plan adds PostgreSQL's plan for each step of a refresh.\n"
				}
				return text
			})
		}),
	}
	command.Flags().BoolVar(&options.Plan, "plan", false, "print PostgreSQL's plans on a terminal too")
	command.Flags().BoolVar(&options.Analyze, "analyze", false, "run the refresh for its real times, and roll it back")
	command.Flags().BoolVar(&options.SQL, "sql", false, "also print the generated SQL")
	return a.withJSON(command)
}

func (a *app) explainQuery() *cobra.Command {
	var query queryFlags
	command := &cobra.Command{
		Use: "query QUERY", Short: "Tell how a query would be maintained, leaving nothing behind",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 1 || len(args) == 1 == (query.text+query.file != "") {
				return usagef("give one query, in quotes or with --file")
			}
			return nil
		},
		RunE: a.action(func(ctx context.Context, args []string) error {
			if len(args) > 0 {
				query.text = args[0]
			}
			text, err := query.read()
			if err != nil {
				return err
			}
			if err := a.connect(ctx); err != nil {
				return err
			}
			explanation, err := report.ExplainQuery(ctx, a.db, text)
			if err != nil {
				return err
			}
			return show(a, explanation, func(e report.Explanation) string { return explanationText(e, true) })
		}),
	}
	query.add(command)
	return a.withJSON(command)
}

// standingText is the first line of an explanation.
func standingText(statuses []catalog.Status) (text string) {
	for _, s := range statuses {
		text += fmt.Sprintf("%s is %s. It takes %s, with %s of hidden state and %s of log.\n",
			printable(s.Name), s.State, report.BytesText(s.TableBytes), report.BytesText(s.StateBytes), report.BytesText(s.LogBytes))
	}
	return text
}

// partsOnOneScreen take two lines each.
const partsOnOneScreen = 7

// explanationText starts with a summary of one screen. All the parts follow that if asked for, and before PostgreSQL's plans.
func explanationText(e report.Explanation, everyPart bool) string {
	var text strings.Builder
	switch {
	case e.Reason != "":
		fmt.Fprintf(&text, "Each refresh is complete, and runs the whole query: %s.\n", e.Reason)
	case len(e.Parts) == 0:
		text.WriteString("It reads no table, so its rows never change.\n")
	case slices.ContainsFunc(e.Parts, func(part planner.Part) bool { return part.Rule == planner.Whole }):
		text.WriteString("Its maintenance is mixed: it works from the captured changes, but a part is recomputed whole.\n")
	default:
		text.WriteString("It is maintained incrementally, from the captured changes.\n")
	}
	costliest := report.Costliest(e.Parts, partsOnOneScreen)
	text.WriteString(partsText(costliest))
	others := len(e.Parts) - len(costliest)
	if others > 0 {
		fmt.Fprintf(&text, "  and %d more, none of them costlier\n", others)
	}
	text.WriteString(adviceText(e.Advice))
	if others > 0 && (everyPart || len(e.Plan) > 0) {
		text.WriteString("\nAll its parts, from the sources up\n" + partsText(e.Parts))
	}
	for _, block := range [][]string{e.Plan, e.SQL} {
		if len(block) > 0 {
			text.WriteString("\n" + strings.Join(block, "\n") + "\n")
		}
	}
	return text.String()
}

func partsText(parts []planner.Part) string {
	var text strings.Builder
	for _, part := range parts {
		fmt.Fprintf(&text, "  %s\n    %s: %s\n", printable(part.What), part.Rule, part.How)
	}
	return text.String()
}

func adviceText(advice []string) string {
	concurrent, byHand := install.SplitAdvice(advice)
	return statementsText("Without these indexes, some changes make a refresh scan a source (--create-indexes builds them):", concurrent) +
		statementsText("Without these indexes, some changes make a refresh scan a hypertable (run each yourself, outside a transaction):", byHand)
}

// statementsText lists statements under a heading, if there are any.
func statementsText(heading string, statements []string) string {
	if len(statements) == 0 {
		return ""
	}
	return heading + "\n  " + strings.Join(statements, ";\n  ") + ";\n"
}

func (a *app) explainWrites() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use: "writes TABLE", Short: "List what a write to a table sets off, in order", Args: cobra.ExactArgs(1),
		RunE: a.withTables(func(ctx context.Context, all catalog.MQTs, args []string) error {
			effects, err := report.ExplainWrites(ctx, a.db, all, args[0])
			if err != nil {
				return err
			}
			return show(a, append([]report.Effect{}, effects...), func(effects []report.Effect) string {
				if len(effects) == 0 {
					return "A write to " + args[0] + " sets off nothing of mqtd's.\n"
				}
				return effectsText(effects, "")
			})
		}),
	})
}

func effectsText(effects []report.Effect, indent string) string {
	var text strings.Builder
	for i, effect := range effects {
		when := "in the statement"
		if effect.When == "commit" {
			when = "at commit"
		}
		fmt.Fprintf(&text, "%s%d. %s, %s %s\n", indent, i+1, when, effect.Name, effect.Does)
		text.WriteString(effectsText(effect.Then, indent+"   "))
	}
	return text.String()
}
