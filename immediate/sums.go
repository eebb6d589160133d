package immediate

import (
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner"
)

// mergeAsSums ends the merge of an Input that has only facts.
func (w writer) mergeAsSums() string {
	return w.fill(`
		{sum_up}
		IF cardinality(mqtd_sums) > {most} THEN
		  RETURN mqtd_internal.merge_failed('{over_budget}', 'the changes reach over {most} groups');
		END IF;
		RETURN {add}(mqtd_sums, false);`, sqltext.Holes{
		"sum_up": w.recovering("mqtd_sums := " + w.plan.Sums.Of("unnest("+w.plan.Sources[w.plan.Facts].Parameter+")") + ";"),
		"most":   w.plan.Sums.Most, "add": w.ID.AddFunction(),
	})
}

// sumVariables declares what sumUp and addSums need.
func (w writer) sumVariables() string {
	return "mqtd_sums " + w.plan.Sums.Type + "[];\nmqtd_is_one boolean;\nmqtd_often boolean;\n" + w.updateVariables()
}

func (w writer) updateVariables() string {
	return planner.Sum + " " + w.plan.Sums.Type + ";\n" + planner.Totals + " " + w.plan.Sums.Store + ";"
}

func (w writer) takesMerges() string {
	return w.fill("mqtd_internal.takes_merges({id}, '{locks}')", nil)
}

// sumsIf selects the sums of some changes, or nothing unless the MQT is taking merges and a condition holds.
func (w writer) sumsIf(changes, condition string) string {
	return w.fill(`
		SELECT {sums}
		WHERE {takes_merges} AND {condition}`, sqltext.Holes{"takes_merges": w.takesMerges(), "sums": w.plan.Sums.Of(changes), "condition": condition})
}

// undo is the SQLSTATE with which a block gives back the locks that it has taken.
const undo = "MQ003"

// sumUp runs a statement that sets mqtd_sums. If that gives none or fails, it leaves them NULL and gives its locks back, for
// the caller to stage or net the changes. Its block writes nothing, and so takes no subtransaction's id.
//
// Too many sums end in a recompute. It takes the lock for that at once, as two writers that first shared it would deadlock.
func (w writer) sumUp(statement string) string {
	return w.fill(`
		BEGIN
		  {lock_sources}
		  {enter}
		  {statement}
		  IF mqtd_sums IS NULL OR cardinality(mqtd_sums) > {most} THEN
		    RAISE USING ERRCODE = CASE WHEN mqtd_sums IS NULL THEN '{undo}' ELSE '{over_budget}' END;
		  END IF;
		EXCEPTION WHEN OTHERS THEN
		  IF NOT mqtd_internal.recoverable(SQLSTATE) THEN
		    PERFORM mqtd_internal.fail_write({id}, SQLSTATE, SQLERRM);
		  ELSIF SQLSTATE = '{over_budget}' THEN
		    LOCK {anchor} IN ACCESS SHARE MODE;
		    LOCK {locks} IN EXCLUSIVE MODE;
		  END IF;
		  mqtd_sums := NULL;
		END;`, sqltext.Holes{
		"lock_sources": w.lockSources(), "enter": w.enter("false"), "statement": statement, "most": w.plan.Sums.Most, "undo": undo, "anchor": w.ID.Anchor(),
	})
}

// selectOneRow selects the sum of an operation's change to one row, from some columns of the items of FROM with the rows that went and came.
// They must be empty if there is another row.
func (w writer) selectOneRow(operation, selectList, went, came string) string {
	row := func(weight, from string) string {
		return sqltext.Parens("SELECT (" + weight + ")::bigint AS mqtd_weight" + selectList + " FROM " + from)
	}
	switch operation {
	case "INSERT":
		return w.plan.Sums.OneRow.Select("", row("1", came))
	case "DELETE":
		return w.plan.Sums.OneRow.Select(row("-1", went), "")
	}
	return w.plan.Sums.OneRow.Select(row("-1", went), row("1", came))
}

// sumOneRowOr sums a change to one row, if the variable holds its operation, and then runs a statement. Otherwise it runs one that may set mqtd_sums.
// Where either gives one sum that can be added in place, that is in planner.Sum, and mqtd_is_one is set.
func (w writer) sumOneRowOr(otherwise, variable string, query func(operation string) string, then string) string {
	if w.plan.Sums.Update != nil {
		otherwise += "\n" + sqltext.Fill(`
			IF cardinality(mqtd_sums) = 1 THEN
			  {sum} := mqtd_sums[1];
			  mqtd_is_one := true;
			END IF;`, sqltext.Holes{"sum": planner.Sum})
	}
	one := w.plan.Sums.OneRow
	if one == nil || query == nil {
		return otherwise
	}
	selecting := func(operation string) string { return query(operation) + "\nINTO " + planner.Sum + ";" }
	summing := sqltext.Fill(`
		IF {variable} = 'UPDATE' THEN
		  {update}
		ELSIF {variable} = 'INSERT' THEN
		  {insert}
		ELSIF {variable} = 'DELETE' THEN
		  {delete}
		END IF;`, sqltext.Holes{"variable": variable, "update": selecting("UPDATE"), "insert": selecting("INSERT"), "delete": selecting("DELETE")})
	if one.MayFail {
		summing = sqltext.Fill(`
			BEGIN
			  {summing}
			EXCEPTION WHEN OTHERS THEN
			  IF NOT mqtd_internal.recoverable(SQLSTATE) THEN
			    PERFORM mqtd_internal.fail_write({id}, SQLSTATE, SQLERRM);
			  END IF;
			END;`, sqltext.Holes{"summing": summing, "id": w.ID.String()})
	}
	// A writer that must recompute should hold no lock, so it asks before it locks too.
	return w.fill(`
		{summing}
		IF FOUND AND {takes_merges} THEN
		  {enter}
		  mqtd_is_one := CASE WHEN {takes_merges} THEN ({adds}) IS TRUE END;
		END IF;
		IF mqtd_is_one THEN
		  {then}
		ELSIF NOT mqtd_is_one THEN
		  {then}
		  mqtd_sums := '{}';
		ELSE
		  {otherwise}
		END IF;`, sqltext.Holes{
		"summing": summing, "takes_merges": w.takesMerges(), "enter": w.enter("false"), "adds": one.Adds, "then": then, "otherwise": otherwise,
	})
}

// countMerge sets mqtd_often. A note holds a mark for each of the transaction's first merges.
func (w writer) countMerge() string {
	return w.fill(`
		mqtd_often := mqtd_internal.set_note('merges', {id}, left(mqtd_internal.note('merges', {id}, mqtd_secret), 31) || '.', mqtd_secret) = repeat('.', 32);`, nil)
}

// addSums merges what was summed, and then runs a statement that returns. One sum for a group that is there is the commonest
// write, and it needs no more than an UPDATE of each table. Anything else is merged only if a condition holds.
func (w writer) addSums(condition, done string) string {
	inPlace := ""
	if w.plan.Sums.Update != nil {
		inPlace = sqltext.Fill(`
			IF mqtd_is_one AND mqtd_often IS NOT TRUE THEN
			  {update}
			END IF;
			mqtd_sums := coalesce(mqtd_sums, ARRAY[{sum}]);`, sqltext.Holes{"sum": planner.Sum, "update": w.updateInPlace(planner.AnyVersion, done)})
	}
	return w.fill(`
		IF current_setting('transaction_isolation') <> 'read committed' THEN
		  PERFORM mqtd_internal.duty({id});
		END IF;
		{sign}
		{in_place}
		IF cardinality(mqtd_sums) = 0 THEN
		  {done}
		ELSIF {condition} THEN
		  mqtd_obstacle := {add}(mqtd_sums, mqtd_often);
		  IF mqtd_obstacle.reason IS NOT NULL THEN
		    PERFORM mqtd_internal.refresh_as_writer({id}, mqtd_obstacle, false);
		  END IF;
		  {done}
		END IF;`, sqltext.Holes{"sign": w.signAsFactWriter(), "in_place": inPlace, "add": w.ID.AddFunction(), "condition": condition, "done": done})
}

// updateInPlace adds one sum and runs another statement, or else changes nothing.
func (w writer) updateInPlace(lookup planner.Lookup, done string) string {
	update := w.plan.Sums.Update(lookup)
	store := sqltext.Fill(`
		{watch_table}
		{store}
		  AND NOT {may_refuse}
		RETURNING * INTO {totals}`, sqltext.Holes{"watch_table": w.watchTable(), "store": update.Store, "may_refuse": w.mayRefuse(), "totals": planner.Totals})
	holes := sqltext.Holes{"store": store + ";", "done": done, "trial": "", "table": ""}
	if update.StoreIsTable {
		holes["store"] = w.pastGuard(store)
	}
	if update.Trial != "" {
		holes["trial"] = w.fill(`
			DECLARE
			  mqtd_tried record;
			BEGIN
			  {trial}
			  INTO mqtd_tried;
			EXCEPTION WHEN OTHERS THEN
			  PERFORM mqtd_internal.fail_write({id}, SQLSTATE, SQLERRM);
			END;`, sqltext.Holes{"trial": update.Trial})
	}
	if update.Table != "" {
		holes["table"] = w.pastGuard(update.Table)
	}
	return sqltext.Fill(`
		{store}
		IF FOUND THEN
		  {trial}
		  {table}
		  {done}
		END IF;`, holes)
}

// lockGroup locks the stored row of a sum's group. Only the holder of a group's key may create that row, so a writer that finds none takes the key, and looks again.
//
// Where the table is the store, a unique index of the user's may have each merge delete the row and insert it anew.
// A writer that waited for it then finds none, so only a look that does not wait can tell that there is none.
func (w writer) lockGroup() string {
	takeKey := w.lockKeys(w.plan.Sums.LockKey)
	if w.Refresh == config.RefreshImmediate {
		takeKey = w.takeKeyIfNeeded()
	}
	return sqltext.Fill(`
		mqtd_has_key := false;
		LOOP
		  PERFORM {find}
		  FOR NO KEY UPDATE;
		  EXIT WHEN FOUND;
		  IF mqtd_has_key THEN
		    PERFORM {find};
		    EXIT WHEN NOT FOUND;
		  ELSE
		    mqtd_has_key := true;
		    {take_key}
		  END IF;
		END LOOP;`, sqltext.Holes{"find": w.plan.Sums.Find, "take_key": takeKey})
}

// takeKeyIfNeeded gives the key back if its last holder has created the row. To wait for that row with the key in hand
// would deadlock with a transaction that empties the group in one statement and fills it again in the next.
//
// Giving back takes a subtransaction. A key that no one has held needs none, and a transaction keeps at most one, for its first other key.
func (w writer) takeKeyIfNeeded() string {
	return w.fill(`
		IF mqtd_internal.note('reused_key', {id}) <> '' THEN
		  {lock_key}
		  CONTINUE;
		END IF;
		INSERT INTO {locks} VALUES ({key}, pg_current_xact_id()) ON CONFLICT (lock_key) DO NOTHING;
		CONTINUE WHEN FOUND;
		BEGIN
		  {lock_key}
		  PERFORM {find};
		  IF FOUND THEN
		    RAISE SQLSTATE '{undo}';
		  END IF;
		  mqtd_ignored := mqtd_internal.set_note('reused_key', {id}, 'yes');
		EXCEPTION WHEN SQLSTATE '{undo}' THEN
		  mqtd_has_key := false;
		END;`, sqltext.Holes{"key": w.plan.Sums.LockKey, "lock_key": w.lockKeys(w.plan.Sums.LockKey), "find": w.plan.Sums.Find, "undo": undo})
}

// addFunction locks the groups of some sums, and merges those. Like mergeFunction, it may return a reason to recompute.
//
// Groups that are far apart can share a lock key, so all writers go through theirs in the order of those keys.
//
// A transaction's own versions of a row stay until it ends, and the plan's steps read them all. One that has merged
// often therefore updates a few groups one by one, newest version first. A reason to recompute may then come after some were written.
func (w writer) addFunction() string {
	sums, inPlace := w.plan.Sums, ""
	if sums.Update != nil {
		inPlace = w.fill(`
			IF (cardinality(mqtd_sums) = 1 OR mqtd_often AND cardinality(mqtd_sums) <= 40) AND NOT {members_changed} THEN
			  FOREACH {sum} IN ARRAY mqtd_sums LOOP
			    {update}
			    mqtd_rest := mqtd_rest || {sum};
			  END LOOP;
			  IF mqtd_rest IS NULL THEN
			    RETURN NULL;
			  END IF;
			END IF;`, sqltext.Holes{"sum": planner.Sum, "members_changed": w.membersChanged(), "update": w.updateInPlace(planner.NewestFirst, "CONTINUE;")})
	}
	return function(w.ID.AddFunction()+"(mqtd_sums "+sums.Type+"[], mqtd_often boolean)", "mqtd_internal.why", withoutScans(w.forMerging()), w.fill(`
		DECLARE
		  mqtd_in_order {type}[];
		  mqtd_has_key boolean;
		  mqtd_rest {type}[];
		  {variables}
		BEGIN
		  IF cardinality(mqtd_sums) > 1 THEN
		    mqtd_in_order := {in_lock_order};
		  END IF;
		  FOREACH {sum} IN ARRAY coalesce(mqtd_in_order, mqtd_sums) LOOP
		    {lock_group}
		  END LOOP;
		  {in_place}
		  {apply}
		END`, sqltext.Holes{
		"type": sums.Type, "variables": w.updateVariables() + "\n" + w.applyVariables(), "sum": planner.Sum,
		"lock_group": w.lockGroup(), "in_lock_order": sums.InLockOrder("mqtd_sums"), "in_place": inPlace,
		"apply": w.apply(sums.Call("coalesce(mqtd_rest, mqtd_sums)", w.Budget())),
	}))
}

// pastGuard runs a statement that writes the table.
func (w writer) pastGuard(statement string) string {
	return w.fill(`
		DECLARE
		  -- It adds a mark, and then takes that off.
		  mqtd_writing text := mqtd_internal.set_note('writing', {id}, '.' || mqtd_internal.note('writing', {id}, mqtd_secret), mqtd_secret);
		BEGIN
		  {statement};
		  mqtd_ignored := mqtd_internal.set_note('writing', {id}, substr(mqtd_writing, 2), mqtd_secret);
		END;`, sqltext.Holes{"statement": statement})
}
