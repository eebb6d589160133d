package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/feed"
	"github.com/mqtd/mqtd/internal/lifecycle"
	"github.com/mqtd/mqtd/internal/report"
	"github.com/mqtd/mqtd/internal/schedule"
	"github.com/mqtd/mqtd/internal/subscriber"
	"github.com/mqtd/mqtd/staging/wal"
)

func (a *app) status() *cobra.Command {
	list := func(ctx context.Context, shown catalog.MQTs, feeds []catalog.FeedStatus) error {
		statuses, err := lifecycle.Statuses(ctx, a.db, shown)
		if err != nil {
			return err
		}
		subscribers, err := subscriber.Statuses(ctx, a.db, shown)
		if err != nil {
			return err
		}
		return a.printStatus(shown, statuses, feeds, subscribers)
	}
	return a.orAsMonitor(a.withJSON(&cobra.Command{
		Use: "status [NAME...]", Short: "Show each table's state, under the tables that it reads",
		RunE: a.withTables(func(ctx context.Context, all catalog.MQTs, names []string) (err error) {
			feeds, err := feed.Statuses(ctx, a.db)
			if err != nil {
				return err
			}
			if !slices.ContainsFunc(all, func(m *catalog.MQT) bool { return m.Capture == config.CaptureLogical }) {
				if err := wal.ReportUnusedSlot(ctx, a.db); err != nil {
					return err
				}
			}
			shown := all
			if len(names) > 0 {
				feeds = slices.DeleteFunc(feeds, func(s catalog.FeedStatus) bool { return !slices.Contains(names, s.Name) })
				names = slices.DeleteFunc(names, func(name string) bool {
					return slices.ContainsFunc(feeds, func(s catalog.FeedStatus) bool { return s.Name == name })
				})
				if shown = nil; len(names) > 0 {
					if shown, err = a.pick(ctx, all, names); err != nil {
						return err
					}
				}
			}
			if !a.asJSON {
				shown = all.InOrder(shown)
			}
			return list(ctx, shown, feeds)
		}),
	}), list)
}

// printStatus lists the tables, then the feeds and inlets, and then the subscribers.
func (a *app) printStatus(shown catalog.MQTs, tables []catalog.Status, feeds []catalog.FeedStatus, subscribers []subscriber.Status) error {
	rows := []any{} // The kinds have different keys.
	for _, status := range tables {
		rows = append(rows, status)
	}
	for _, status := range feeds {
		rows = append(rows, status)
	}
	for _, status := range subscribers {
		rows = append(rows, status)
	}
	return show(a, rows, func([]any) string {
		switch {
		case len(feeds) == 0:
			return statusText(shown, tables) + subscribersText(subscribers)
		case len(tables) == 0:
			return feedsText(feeds)
		}
		return statusText(shown, tables) + "\n" + feedsText(feeds) + subscribersText(subscribers)
	})
}

// statusText draws the dependency tree. A table that reads several stands under the last of them.
func statusText(shown catalog.MQTs, statuses []catalog.Status) string {
	if len(statuses) == 0 {
		return "There are no materialized query tables; mqtd create table makes one.\n"
	}
	rows := [][]string{{"NAME", "REFRESH", "METHOD", "STATE", "PENDING", "LAG", "SIZE", "HIDDEN", "LOG", "LAST SUCCESS", "NEXT REFRESH", "NOTE"}}
	var draw func(parent catalog.ID, indent string)
	draw = func(parent catalog.ID, indent string) {
		for _, m := range shown {
			reads := slices.DeleteFunc(slices.Clone(shown), func(other *catalog.MQT) bool { return !slices.Contains(m.Reads, other.ID) })
			under, note := catalog.ID(0), ""
			if last := len(reads) - 1; last >= 0 {
				if under = reads[last].ID; last > 0 {
					note = "also reads " + strings.Join(reads[:last].Names(), ", ")
				}
			}
			i := slices.IndexFunc(statuses, func(s catalog.Status) bool { return s.ID == m.ID })
			if under != parent || i < 0 {
				continue
			}
			s := statuses[i]
			if s.Realtime {
				s.Refresh = "realtime"
			}
			if problem := cmp.Or(s.LastError, s.Detail); problem != nil {
				note = *problem
			} else if note == "" && s.Reason != nil {
				note = *s.Reason
			}
			rows = append(rows, []string{
				indent + s.Name, s.Refresh, s.Method, s.State, orDash(s.PendingChanges), report.LagText(s),
				report.BytesText(s.TableBytes), report.BytesText(s.StateBytes), report.BytesText(s.LogBytes), moment(s.LastSuccess), moment(s.NextRefresh), note,
			})
			draw(m.ID, strings.ReplaceAll(indent, "└", " ")+"└ ")
		}
	}
	draw(0, "")
	text := columns(rows)
	if i := slices.IndexFunc(statuses, func(s catalog.Status) bool { return s.WALBytes != nil }); i >= 0 {
		text += fmt.Sprintf("The replication slot holds back %.1f MB of WAL.\n", float64(*statuses[i].WALBytes)/1e6)
	}
	return text
}

func (a *app) history() *cobra.Command {
	var limit uint16
	var withSteps bool
	list := func(ctx context.Context, named catalog.MQTs, _ []catalog.FeedStatus) error {
		runs, err := catalog.Runs(ctx, a.db, named, int(limit))
		if err != nil {
			return err
		}
		return show(a, runs, func(runs []catalog.RecordedRun) string { return historyText(runs, withSteps) })
	}
	command := &cobra.Command{
		Use: "history [NAME]", Short: "List past refreshes, newest first", Args: cobra.MaximumNArgs(1),
		RunE: a.withTables(func(ctx context.Context, all catalog.MQTs, names []string) error {
			named, err := a.pick(ctx, all, names)
			if err != nil {
				return err
			}
			return list(ctx, named, nil)
		}),
	}
	command.Flags().Uint16Var(&limit, "limit", 100, "how many to list")
	command.Flags().BoolVar(&withSteps, "steps", false, "list every step of each refresh, with its time and rows")
	return a.orAsMonitor(a.withJSON(command), list)
}

func historyText(runs []catalog.RecordedRun, withSteps bool) string {
	rows := [][]string{{"STARTED", "NAME", "METHOD", "CHANGES", "UPDATED", "DELETED", "INSERTED", "TIME", "NOTE"}}
	for _, run := range runs {
		note := ""
		if run.Error != nil {
			note = "FAILED: " + *run.Error
		} else if run.Reason != nil {
			note = *run.Reason
		} else if slowest := run.SlowestStep(); slowest != nil && !withSteps {
			note = "slowest step, " + stepTime(*slowest) + ": " + stepText(*slowest)
		}
		rows = append(rows, []string{
			moment(&run.StartedAt), run.Name, run.Method, orDash(run.Changes), orDash(run.Updated), orDash(run.Deleted), orDash(run.Inserted), elapsed(run.Run), note,
		})
		for i := 0; withSteps && i < len(run.Steps); i++ {
			rows = append(rows, []string{"", "", "", "", "", "", "", "  " + stepTime(run.Steps[i]), "  " + stepText(run.Steps[i])})
		}
	}
	return columns(rows)
}

func stepTime(step catalog.RunStep) string {
	return duration(time.Duration(step.Milliseconds * float64(time.Millisecond)))
}

func stepText(step catalog.RunStep) string {
	if step.Rows == nil {
		return step.Step
	}
	return step.Step + " (" + plural(*step.Rows, "row") + ")"
}

// shownTable is what show prints as JSON: the keys of a config entry, and the table's parts.
type shownTable struct {
	Name        string          `json:"name"`
	Query       string          `json:"query"`
	Refresh     string          `json:"refresh"`
	Method      string          `json:"method"`
	Realtime    bool            `json:"realtime"`
	Capture     string          `json:"capture"`
	Schedule    string          `json:"schedule,omitempty"`
	Lag         string          `json:"lag,omitempty"`
	DependsOn   []string        `json:"depends_on,omitempty"`
	Timeout     string          `json:"timeout,omitempty"`
	Timezone    string          `json:"timezone"`
	InsertsOnly bool            `json:"inserts_only"`
	Freeze      string          `json:"freeze,omitempty"`
	Expire      string          `json:"expire,omitempty"`
	Stored      string          `json:"stored_table"`
	Sources     []report.Source `json:"sources"`
}

func (a *app) showTable() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use: "table NAME", Short: "Show a table as a config entry, with its sources and staging tables", Args: cobra.ExactArgs(1),
		RunE: a.withTable(func(ctx context.Context, all catalog.MQTs, m *catalog.MQT) error {
			shown, err := report.Show(ctx, a.db, all, m)
			if err != nil {
				return err
			}
			t := shown.Table
			entry, err := t.YAML()
			if err != nil {
				return err
			}
			result := shownTable{
				t.Name, t.Query, string(t.Refresh), string(t.Method), t.Realtime, string(t.Capture), t.Schedule, "", t.DependsOn, "", t.Timezone, t.InsertsOnly,
				t.Freeze, t.Expire, shown.Stored, shown.Sources,
			}
			if lag := schedule.LagOf(t.Schedule); lag > 0 {
				result.Schedule, result.Lag = "", lag.String()
			}
			if t.Timeout > 0 {
				result.Timeout = t.Timeout.String()
			}
			return show(a, result, func(result shownTable) string {
				text := entry + "# Stored in " + printable(result.Stored) + "\n"
				for _, source := range result.Sources {
					text += fmt.Sprintf("# Source %s: %s, staged in %s\n", printable(source.Table), source.Capture, source.Staging)
					if source.Obstacle != "" {
						text += "#   It keeps its triggers: " + source.Obstacle + "\n"
					}
				}
				return text
			})
		}),
	})
}
