package catalog

import (
	"fmt"
	"strconv"

	"github.com/mqtd/mqtd/planner"
)

// ID identifies an MQT, a feed or an inlet. ids.sql tells how one is drawn.
//
// Its methods spell the names of an MQT's hidden objects, qualified unless they say otherwise.
// The planner names its own from Prefix, and names.sql has the same rules for routines.
type ID int

func (id ID) String() string { return strconv.Itoa(int(id)) }

// Prefix starts the unqualified names of an MQT's hidden objects, before an underscore.
func (id ID) Prefix() string { return "m" + id.String() }

func (id ID) object(name string) string { return planner.Schema + "." + id.Prefix() + "_" + name }

// QueryView is the query as a view. It follows renames, and keeps the columns in use from being dropped.
func (id ID) QueryView() string { return id.object("query") }

// Anchor is a view on all that the MQT needs. Locking it locks them, and it goes if any of them does.
func (id ID) Anchor() string { return id.object("anchor") }

// TableView is the alias view of the table that holds the rows.
func (id ID) TableView() string { return id.object("table") }

// StoredTable holds the rows of an MQT that users know as a view. StoredName is its unqualified name.
func (id ID) StoredTable() string { return id.object("stored") }

// StoredName is StoredTable without its schema.
func (id ID) StoredName() string { return id.Prefix() + "_stored" }

// LocksTable has the rows on which the writers of an inline MQT wait for each other.
func (id ID) LocksTable() string { return id.object("locks") }

// ChangeType is the row type of PendingFunction.
func (id ID) ChangeType() string { return id.object("output_row") }

// DomainCasts is a LIKE pattern for the functions that give the result's columns their domains.
func (id ID) DomainCasts() string { return id.object("as_%") }

// RefreshFunction refreshes the MQT in its mode.
func (id ID) RefreshFunction() string { return id.object("refresh") }

// CatchUpFunction is the part of RefreshFunction that comes before the horizons move.
func (id ID) CatchUpFunction() string { return id.object("catch_up") }

// MergeFunction works from the staged changes.
func (id ID) MergeFunction() string { return id.object("merge") }

// ReadLogsFunction computes the quick refresh's changeset.
func (id ID) ReadLogsFunction() string { return id.object("read_logs") }

// MergeLogsFunction writes that changeset.
func (id ID) MergeLogsFunction() string { return id.object("merge_logs") }

// RebuildFunction recomputes through the plan.
func (id ID) RebuildFunction() string { return id.object("rebuild") }

// ReplaceFunction recomputes through the plain query.
func (id ID) ReplaceFunction() string { return id.object("replace") }

// ShedFunction merges, and recomputes the groups that lost partitions could hold.
func (id ID) ShedFunction() string { return id.object("shed") }

// RestoreFunction rewrites an inserts-only MQT from its stores.
func (id ID) RestoreFunction() string { return id.object("restore") }

// PendingFunction returns what a refresh would write.
func (id ID) PendingFunction() string { return id.object("pending") }

// MergeNowFunction merges a writer's changes.
func (id ID) MergeNowFunction() string { return id.object("merge_now") }

// AddFunction merges a writer's sums.
func (id ID) AddFunction() string { return id.object("add") }

// SettleFunction merges what a writer has staged.
func (id ID) SettleFunction() string { return id.object("settle") }

// CommitProcedure calls SettleFunction as a transaction commits.
func (id ID) CommitProcedure() string { return id.object("at_commit") }

// OwnSource is a LIKE pattern for the objects through which its subscribers read its log.
func (id ID) OwnSource() string { return id.object(`s0\_%`) }

// ShardSchema holds all that the workers of a Citus cluster have for the MQT. citus/routines.sql has the same name.
func (id ID) ShardSchema() string { return "mqtd_" + id.Prefix() + "_shards" }

// Scratch names an object that is created and rolled back.
func (id ID) Scratch() string { return id.object("scratch") }

// UnfinishedName is the unqualified name of the MQT, in its own schema, until it is loaded.
func (id ID) UnfinishedName() string { return "mqtd_" + id.Prefix() + "_unfinished" }

// SetAsideName is the unqualified name under which what the MQT replaces waits to be dropped.
func (id ID) SetAsideName() string { return "mqtd_" + id.Prefix() + "_old" }

// IndexPrefix starts the unqualified names of the plan's indexes.
func (id ID) IndexPrefix() string { return "mqtd_" + id.Prefix() + "_index_" }

// The triggers of the guard.
const (
	GuardTrigger        = "mqtd_refuse_writes"
	ReplicaGuardTrigger = "mqtd_replicated_writes"
	// TruncateGuardTrigger is only on an immediate MQT.
	TruncateGuardTrigger = "mqtd_truncate"
)

// Trigger names a trigger of an MQT or a feed. Triggers fire in the order of their names, so the ID is padded.
func (id ID) Trigger(job string) string { return fmt.Sprintf("mqtd_%07d_%s", int(id), job) }

// SourceID identifies a source of an MQT, counted from 1.
type SourceID struct {
	MQT    ID
	Number int
}

func (s SourceID) object(name string) string {
	return s.MQT.object("s" + strconv.Itoa(s.Number) + "_" + name)
}

// StagingTable holds its pending changes.
func (s SourceID) StagingTable() string { return s.object("staged") }

// CaptureFunction is what its triggers run.
func (s SourceID) CaptureFunction() string { return s.object("capture") }

// ColumnsFunction follows the renames of the columns in use.
func (s SourceID) ColumnsFunction() string { return s.object("columns") }

// TableFunction returns the table, whatever its name.
func (s SourceID) TableFunction() string { return s.object("table") }

// Trigger names one of its triggers.
func (s SourceID) Trigger(job string) string {
	return s.MQT.Trigger(strconv.Itoa(s.Number) + "_" + job)
}

// LogID identifies a log. 0 stands for none.
type LogID int

// Prefix starts the unqualified names of a log's hidden objects, before an underscore.
func (id LogID) Prefix() string { return "l" + strconv.Itoa(int(id)) }

// Table holds its changes.
func (id LogID) Table() string { return planner.Schema + "." + id.Prefix() + "_log" }

// RowType holds the columns that its readers use of a source's row.
func (id LogID) RowType() string { return planner.Schema + "." + id.Prefix() + "_row" }

// Function is what its trigger for a job runs.
func (id LogID) Function(job string) string { return planner.Schema + "." + id.Prefix() + "_on_" + job }

// Trigger names one of its triggers.
func (id LogID) Trigger(job string) string { return "mqtd_" + id.Prefix() + "_" + job }

// Prefix starts the unqualified names of a feed's hidden objects, before an underscore.
func (f *Feed) Prefix() string { return "f" + f.ID.String() }

func (f *Feed) object(name string) string {
	if f.InHiddenSchema {
		return planner.Schema + "." + f.Prefix() + "_" + name
	}
	return "mqtd." + f.Prefix() + "_" + name
}

// QueryView is the feed's query as a view.
func (f *Feed) QueryView() string { return f.object("query") }

// RowType holds what the query uses of a source's row.
func (f *Feed) RowType() string { return f.object("row") }

// RunFunction delivers a batch.
func (f *Feed) RunFunction() string { return f.object("run") }

// ColumnsFunction follows the renames of the columns in use.
func (f *Feed) ColumnsFunction() string { return f.object("columns") }

// SourceFunction returns the source, whatever its name.
func (f *Feed) SourceFunction() string { return f.object("source") }
