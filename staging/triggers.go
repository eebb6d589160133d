package staging

import (
	"cmp"
	"strings"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/sqltext"
)

// Firing says in which sessions a trigger fires, as pg_trigger has it.
type Firing string

// The firings. A session in replica mode, such as a logical subscriber's, fires the last two.
const (
	Disabled  Firing = "D"
	Normally  Firing = "O"
	InReplica Firing = "R"
	Always    Firing = "A"
)

// The levels of triggers.
const (
	EachRow       = "FOR EACH ROW"
	EachStatement = "FOR EACH STATEMENT"
)

const (
	anyWrite          = "AFTER INSERT OR UPDATE OR DELETE"
	withNewRows       = "REFERENCING NEW TABLE AS mqtd_new " + EachStatement
	withOldRows       = "REFERENCING OLD TABLE AS mqtd_old " + EachStatement
	withOldAndNewRows = "REFERENCING OLD TABLE AS mqtd_old NEW TABLE AS mqtd_new " + EachStatement
)

// ReplicaMode keeps a trigger that fires InReplica quiet even after ENABLE TRIGGER ALL has made it an ordinary one.
const ReplicaMode = "current_setting('session_replication_role') = 'replica'"

// Trigger is one of mqtd's.
type Trigger struct {
	Name, Events, Table, Level string
	// Conditions must all hold.
	Conditions []string
	// Call is its function, with the arguments.
	Call   string
	Firing Firing
	// Through is set on a chunk, which takes no ALTER TABLE. It is the hypertable.
	Through string
}

// Create creates or replaces it.
func (t Trigger) Create() []string {
	when := ""
	if len(t.Conditions) > 0 {
		when = "WHEN (" + strings.Join(t.Conditions, " AND ") + ")"
	}
	create := sqltext.Fill(`
		CREATE OR REPLACE TRIGGER {name} {events} ON {table} {level}
		{when}
		EXECUTE FUNCTION {call}`, sqltext.Holes{"name": t.quotedName(), "events": t.Events, "table": t.Table, "level": t.Level, "when": when, "call": t.Call})
	if t.Firing == Normally {
		return []string{create}
	}
	return []string{create, t.Enable()}
}

// Enable gives it its Firing.
func (t Trigger) Enable() string {
	return "ALTER TABLE " + cmp.Or(t.Through, t.Table) + " ENABLE " + map[Firing]string{Always: "ALWAYS ", InReplica: "REPLICA "}[t.Firing] + "TRIGGER " + t.quotedName()
}

// These start the names of triggers that must come before or after the user's, as triggers fire in the order of their names.
const (
	firesFirst = "!"
	firesLast  = "~"
)

// First has it fire before the user's triggers.
func (t Trigger) First() Trigger {
	t.Name = firesFirst + t.Name
	return t
}

// Last has it fire after the user's triggers.
func (t Trigger) Last() Trigger {
	t.Name = firesLast + t.Name
	return t
}

func (t Trigger) quotedName() string {
	if strings.HasPrefix(t.Name, firesFirst) || strings.HasPrefix(t.Name, firesLast) {
		return sqltext.Ident(t.Name)
	}
	return t.Name
}

// SourceTrigger is a trigger on a source's member that runs the source's function. It depends on the MQT's anchor,
// and so on all that the function needs. A DROP … CASCADE of any of that takes the trigger along, and writes go on working.
func SourceTrigger(id catalog.SourceID, table, job, events, level string, firing Firing, conditions ...string) Trigger {
	return Trigger{
		Name: id.Trigger(job), Events: events, Table: table, Level: level, Call: id.CaptureFunction() + "()", Firing: firing,
		Conditions: append([]string{sqltext.Literal(id.MQT.Anchor()) + "::regclass IS NOT NULL"}, conditions...),
	}
}

// watchForParent has a trigger that already depends on its owner's objects note the deletes that come through a parent.
func watchForParent(t Trigger) Trigger {
	t.Conditions, t.Call = append(t.Conditions, "mqtd_internal.has_parent("+sqltext.Literal(t.Table)+")"), "mqtd_internal.note_parent()"
	return t
}

// Triggers are those that capture the changes to one of a source's members.
func Triggers(m *catalog.MQT, member catalog.Member) []Trigger {
	if member.Log != 0 {
		return logTriggers(member)
	}
	on := func(job, events, level string, firing Firing, conditions ...string) Trigger {
		return SourceTrigger(catalog.SourceID{MQT: m.ID, Number: member.Number}, member.Table, job, events, level, firing, conditions...)
	}
	onTruncate, insertsOnly := on("truncate", "AFTER TRUNCATE", EachStatement, Always), m.InsertsOnly && member.Number == 1
	if member.Capture == catalog.ByRow && insertsOnly {
		movement := MovementFor(m.ID)
		return []Trigger{
			on("row", "AFTER INSERT", EachRow, Always, movement.Inserted),
			on("updating", "BEFORE UPDATE", EachRow, Always, movement.Updating).Last(),
			on("attempting", "BEFORE INSERT OR DELETE", EachRow, Always, movement.Attempting).First(),
			on("leaving", "AFTER DELETE", EachRow, Always, movement.Leaving),
			onTruncate,
		}
	} else if member.Capture == catalog.ByRow {
		return []Trigger{on("row", anyWrite, EachRow, Always), onTruncate}
	}
	triggers := []Trigger{
		on("insert", "AFTER INSERT", withNewRows, Normally),
		on("update", "AFTER UPDATE", withOldAndNewRows, Normally),
		on("delete", "AFTER DELETE", withOldRows, Normally),
		// A logical subscriber's apply worker fires only row triggers.
		on("replica", anyWrite, EachRow, InReplica, ReplicaMode),
		onTruncate,
	}
	// Other MQTs are planned anew and recomputed when their source becomes a partition.
	if insertsOnly {
		// It keeps these triggers if its source becomes a hypertable, and old rows would rule out compressing that.
		triggers[2].Level = EachStatement
		triggers[0].Conditions = append(triggers[0].Conditions, "NOT "+Partition(member.Table))
		return append(triggers, on("attached", "AFTER INSERT", EachRow, Normally, Partition(member.Table)))
	}
	return append(triggers, watchForParent(on("parent", "AFTER DELETE", EachRow, Normally)))
}

// logTriggers are those that a log needs on one of its source's members. Unlike an MQT's own, they stay when a reader is dropped.
//
// A dump creates triggers in the order of their names. So the first, which seldom fires, holds what they all need; see on_load.sql.
func logTriggers(member catalog.Member) []Trigger {
	on := func(job, events, level, function string, firing Firing, conditions ...string) Trigger {
		return Trigger{
			Name: member.Log.Trigger(job), Events: events, Table: member.Table, Level: level, Conditions: conditions, Call: member.Log.Function(function) + "()", Firing: firing,
		}
	}
	standIns := sqltext.Literal(`{"SELECT mqtd_internal.log_stand_ins('`+member.Log.Prefix()+`_')"}`) + "::mqtd.on_load[] IS NOT NULL"
	onTruncate := on("after_truncate", "AFTER TRUNCATE", EachStatement, "row", Always, standIns)
	if member.Capture == catalog.ByRow {
		return []Trigger{on("row", anyWrite, EachRow, "row", Always), onTruncate}
	}
	return []Trigger{
		on("insert", "AFTER INSERT", withNewRows, "insert", Normally),
		on("update", "AFTER UPDATE", withOldAndNewRows, "update", Normally),
		on("delete", "AFTER DELETE", withOldRows, "delete", Normally),
		on("replica", anyWrite, EachRow, "row", InReplica, ReplicaMode),
		onTruncate,
		watchForParent(on("parent", "AFTER DELETE", EachRow, "row", Normally, sqltext.Literal(member.Log.Table())+"::regclass IS NOT NULL")),
	}
}

// OwnLogTriggers lists, as rows of VALUES for a routine, the name of each trigger that logs an MQT for its subscribers, and what creates it.
// Both are for format(), which takes the log's id and the table. Only an MQT above would care that the table has had a parent.
func OwnLogTriggers() string {
	const placeholder catalog.LogID = 1
	var rows []string
	for _, t := range logTriggers(catalog.Member{Log: placeholder, Capture: catalog.ByStatement, Table: "%2$s"}) {
		if t.Name != placeholder.Trigger("parent") {
			rows = append(rows, "("+sqltext.Literal(t.Name)+", "+sqltext.Literal(strings.Join(t.Create(), ";\n"))+")")
		}
	}
	return strings.ReplaceAll(strings.Join(rows, ",\n"), placeholder.Prefix()+"_", "l%1$s_")
}
