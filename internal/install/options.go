package install

import (
	"errors"
	"fmt"

	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/schedule"
)

// CheckOptions refuses a combination of options that cannot be exact, whatever the query.
func CheckOptions(table config.Table) error {
	inline := table.Refresh != config.RefreshDeferred
	logical := table.Capture == config.CaptureLogical
	uncaptured := table.Method == config.MethodComplete || table.Method == config.MethodAppend
	switch {
	case inline && uncaptured:
		return fmt.Errorf("--refresh %s works from captured changes, and --method %s captures none; leave one out", table.Refresh, table.Method)
	case inline && table.Realtime:
		return fmt.Errorf("a table with --refresh %s has no pending changes for --realtime to add; leave one out", table.Refresh)
	case table.Realtime && uncaptured:
		return fmt.Errorf("--realtime adds captured changes to each read, and --method %s captures none; leave one out", table.Method)
	case logical && (inline || table.Realtime):
		return errors.New("--capture logical sees a change only after it has committed, too late for --realtime, --refresh immediate or --refresh commit; leave one out")
	case logical && uncaptured:
		return fmt.Errorf("--method %s captures no changes, so --capture logical has nothing to do; leave one out", table.Method)
	case table.InsertsOnly && uncaptured:
		return fmt.Errorf("--inserts-only counts captured inserts, and --method %s captures none; leave one out", table.Method)
	case table.InsertsOnly && logical:
		return errors.New("an --inserts-only table cannot be recomputed, and with --capture logical a lost slot would cost it rows; leave one out")
	case table.Method == config.MethodAppend && schedule.LagOf(table.Schedule) > 0:
		return errors.New("--method append adds rows at each refresh, so it needs a --schedule, not a --lag")
	case table.Method == config.MethodAppend && table.Freeze != "":
		return errors.New("--method append never changes a row, so --freeze has nothing to do; leave one out")
	case table.Timeout < 0:
		return errors.New("--timeout is negative; give a length of time such as 30s")
	case table.Schedule != "":
		_, err := schedule.Parse(table.Schedule)
		return err
	}
	return nil
}

// needsPlan names an option that rules out complete refresh, if there is one.
func needsPlan(table config.Table) string {
	switch {
	case table.InsertsOnly:
		return "--inserts-only"
	case table.Refresh != config.RefreshDeferred:
		return "--refresh " + string(table.Refresh)
	case table.Realtime:
		return "--realtime"
	case table.Method == config.MethodIncremental:
		return "--method incremental"
	}
	return ""
}
