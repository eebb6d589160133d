package immediate

import (
	"slices"
	"strings"

	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/staging"
)

// Who locks what depends on the plan. A join's facts are its largest source, and its other sources are its other sides.
//
//	no lock keys  every writer locks the one row of the whole table's key
//	one source    a writer locks a row for each of its keys
//	a join        so does a writer of the facts alone, and any other locks the table of locks itself
//
// Where the plan has sums, a group's stored row stands for its key, and only a group that has none takes a row of the table of locks.

// takesTurns tells whether all writers lock the same key.
func (w writer) takesTurns() bool { return w.plan.LockKeys == "" }

// hasSides tells whether the writers of a join's facts work side by side.
func (w writer) hasSides() bool { return !w.takesTurns() && len(w.sources) > 1 }

func (w writer) isFacts(s staging.Source) bool { return s.ID.Number == w.plan.Facts+1 }

// beyondFacts is the condition that another holds for some source besides the facts.
func (w writer) beyondFacts(condition func(staging.Source) string) string {
	var conditions []string
	for _, s := range w.sources {
		if !w.isFacts(s) {
			conditions = append(conditions, condition(s))
		}
	}
	if conditions == nil {
		return "false"
	}
	return strings.Join(conditions, " OR ")
}

// allOwnKeys is a key that the table of locks takes to overlap every process's own.
const allOwnKeys = "-2147483647"

func (w writer) locksTable() string {
	overlap := ""
	if w.hasSides() {
		overlap = ",\nCONSTRAINT " + w.ID.Prefix() + "_own_keys EXCLUDE USING gist (int4range(lock_key, CASE lock_key WHEN " + allOwnKeys + " THEN 0 ELSE lock_key END, '[]') WITH &&) WHERE (lock_key < 0)"
	}
	return "CREATE TABLE " + w.ID.LocksTable() + " " + sqltext.Parens("lock_key integer PRIMARY KEY,\nxid xid8 NOT NULL"+overlap) + " WITH (fillfactor = 50)"
}

// lockKeys locks the keys that a select list gives, and sets FOUND if any was not held yet.
func (w writer) lockKeys(keys string) string {
	return w.fill(`
		INSERT INTO {locks} AS held
		SELECT {keys}, pg_current_xact_id()
		ON CONFLICT (lock_key) DO UPDATE SET xid = excluded.xid WHERE held.xid <> excluded.xid;`, sqltext.Holes{"keys": keys})
}

// lockSources comes before any other lock, since to wait for a source with that in hand
// would deadlock with the source's TRUNCATE. The writer of an only source has it locked already.
func (w writer) lockSources() string {
	if !w.takesTurns() && !w.hasSides() {
		return ""
	}
	return "LOCK " + w.ID.Anchor() + " IN ACCESS SHARE MODE;"
}

// oneWriteReachesBothSides tells whether a single write may be merged for the facts first, and later for another side, through the MQTs beneath.
func (w writer) oneWriteReachesBothSides() bool {
	return w.Refresh == config.RefreshImmediate && slices.ContainsFunc(w.sources, func(s staging.Source) bool { return s.IsInline && !w.isFacts(s) })
}

// enter keeps refreshes out, and the writers of a join's other sides. The condition holds if more than the facts has changed.
//
// Two transactions that have written the facts and then want the whole would deadlock. So a connection
// that has once done that takes the whole at the start from then on.
func (w writer) enter(beyondFacts string) string {
	if !w.hasSides() {
		return w.fill("LOCK {locks} IN ROW EXCLUSIVE MODE;", nil)
	} else if w.oneWriteReachesBothSides() {
		return w.fill("LOCK {locks} IN EXCLUSIVE MODE;", nil)
	}
	return w.fill(`
		IF {beyond_facts} OR mqtd_internal.note('mixes', {id}, mqtd_secret) <> '' THEN
		  IF mqtd_internal.note('shares', {id}, mqtd_secret) <> '' THEN
		    PERFORM set_config(mqtd_internal.note_name('mixes', {id}), 'yes', false);
		  END IF;
		  LOCK {locks} IN EXCLUSIVE MODE;
		ELSE
		  LOCK {locks} IN ROW EXCLUSIVE MODE;
		END IF;`, sqltext.Holes{"beyond_facts": beyondFacts})
}

// signAsFactWriter leaves a trace for a writer of another side whose snapshot is older, and looks for such a writer's.
// Above READ COMMITTED, an insert that meets a row which the snapshot does not show raises 40001.
func (w writer) signAsFactWriter() string {
	if !w.hasSides() {
		return ""
	}
	return w.fill(`
		IF mqtd_internal.note('shares', {id}, mqtd_secret) = '' THEN
		  {sign}
		  IF current_setting('transaction_isolation') <> 'read committed' THEN
		    INSERT INTO {locks} VALUES (mqtd_internal.whole_table_key(), pg_current_xact_id()) ON CONFLICT (lock_key) DO NOTHING;
		  END IF;
		  mqtd_ignored := mqtd_internal.set_note('shares', {id}, 'yes', mqtd_secret);
		END IF;`, sqltext.Holes{"sign": w.lockKeys("mqtd_internal.own_key()")})
}

// signAsOnlyWriter is its counterpart. With the traces that it can see gone, any that is left is newer than its snapshot.
func (w writer) signAsOnlyWriter() string {
	return w.fill(`
		{sign}
		IF FOUND AND current_setting('transaction_isolation') <> 'read committed' THEN
		  DELETE FROM {locks} WHERE lock_key < 0;
		  INSERT INTO {locks} VALUES ({all}, pg_current_xact_id()) ON CONFLICT DO NOTHING;
		  DELETE FROM {locks} WHERE lock_key = {all};
		END IF;`, sqltext.Holes{"sign": w.lockKeys("mqtd_internal.whole_table_key()"), "all": allOwnKeys})
}
