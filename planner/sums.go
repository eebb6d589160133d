package planner

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner/internal/parse"
	"github.com/mqtd/mqtd/planner/internal/rel"
)

// The PL/pgSQL variables that the statements of Sums expect.
const (
	// Sum is of Sums.Type.
	Sum = "mqtd_change"
	// Totals is a row of Sums.Store.
	Totals = "mqtd_totals"
)

// maxSums bounds an array of sums whose keys are short.
const maxSums = 100000

// Sums is a shorter way through a plan that is one GROUP BY of exact totals, for changes to Plan.Facts alone.
// A sum is what some changes add to one group:
//
//	changes  +1 (north, 4)   -1 (north, 10)   +1 (east, 1)
//	sums     (north, rows 0, sum -6)   (east, rows 1, sum 1)
//
// Rows that come and go cancel in it, so they need not be netted or held. The formulas are the accumulators' own.
type Sums struct {
	// Code creates Type and Changes, after Plan.Code.
	Code []string
	// Type is the composite of a sum, and Store the table of the groups' totals.
	Type, Store string
	// Of is an expression for the array of the sums that add anything, in the order of their keys. It takes
	// an item of FROM with Weight and the source's columns. Past a budget it raises OverBudget or gives more than Most.
	Of   func(changes string) string
	Most string
	// IgnoresSettings is set if Of and Update give the same under any settings but the search_path, and row_security over a join.
	IgnoresSettings bool
	// Changes is Plan.Changes for such an array. It sets mixed if it may have read the sources.
	Changes string
	// Find follows PERFORM, and finds the stored row of Sum's group. LockKey is that group's key in Plan.LockKeys.
	Find, LockKey string
	// InLockOrder is an expression for an array of sums, sorted by LockKey and then by their own keys.
	InLockOrder func(sums string) string
	// Update writes a sum in place, where the table shows every group. It is nil otherwise.
	Update func(Lookup) SumUpdate
	// OneRow and InPlace may be set where Update is.
	OneRow  *OneRow
	InPlace *InPlace
}

// Call is a call of Changes.
func (s *Sums) Call(sums string, budget Budget) string {
	return s.Changes + "(" + sums + ", " + budget.arguments() + ")"
}

// Lookup is a way to find a group's row.
type Lookup int

const (
	// AnyVersion starts quickest, but visits each version of the row that the transaction has made.
	AnyVersion Lookup = iota
	// NewestFirst reads the index backwards, and so stops near the newest. The group must be locked.
	NewestFirst
)

// SumUpdate is the statements that add a Sum to a group that is there before and after.
type SumUpdate struct {
	// Store lacks only its RETURNING clause, which fills Totals. It finds no row if the sum needs Sums.Changes.
	Store string
	// StoreIsTable is set if that statement writes the table itself, and so is the only one.
	StoreIsTable bool
	// Table carries Totals over to the table. It is empty if that shows nothing but keys.
	Table string
	// Trial, if set, is a SELECT that raises any error which the query's own expressions would raise in Table.
	Trial string
}

// summing is an accumulation that has Sums.
type summing struct {
	*builder
	sum    *accumulation
	stored *store
}

// defineSums sets Plan.Sums, if the plan has that shape.
func (b *builder) defineSums(query *parse.Query) {
	stored := b.mirrored()
	if stored == nil || b.plan.LockKeys == "" || b.request.InsertsOnly || len(b.stored) != 1 {
		return
	}
	a, accumulates := b.operators[b.stored[0]].(*accumulation)
	facts := b.facts(query.Root)
	if !accumulates || facts == nil || !carries(a.totals.Input, facts) || len(hashable(b.plan.Output.store.keys)) == 0 ||
		slices.ContainsFunc(a.accumulators, func(each accumulator) bool {
			return !each.linear || each.Column.Type.Base != "int8" && each.Column.Type.Base != "numeric"
		}) {
		return
	}
	s := summing{b, a, stored}
	sums := &Sums{
		Type: b.object("sum"), Store: stored.table, Changes: b.object("sum_changes"), Most: strconv.Itoa(maxSums),
		LockKey: lockKey(qualify(Sum, hashable(stored.keys))),
		Find:    s.storedRow("mqtd_stored").newestFirst(""),
	}
	sums.IgnoresSettings = b.ignoresSettings()
	sums.Of = func(changes string) string { return s.of(facts, changes, sums.Type) }
	sums.InLockOrder = s.inLockOrder
	sums.Code = []string{createType(sums.Type, s.fields()), s.changesFunction(sums)}
	if !b.last.isFiltered() {
		sums.Update, sums.OneRow, sums.InPlace = s.update, s.oneRow(facts), s.inPlace(sums, facts)
	}
	b.plan.Sums = sums
}

var (
	// plainType matches the types whose values are read and printed the same under any settings, or are only by functions that are not IMMUTABLE.
	plainType = anyOf(`int[248]`, `numeric`, `bool`, `text`, `varchar`, `bpchar`, `uuid`, `date`, `timestamp(tz)?`, `any`)
	// plainConstant matches a constant of such a type, as the server prints it.
	plainConstant = regexp.MustCompile(`'[^'\\{]*'::(smallint|integer|bigint|numeric|text|character|bpchar|uuid|date|timestamp)\b`)
)

// ignoresSettings tells whether a query has nothing but such types, and functions that only compute with them.
func (b *builder) ignoresSettings() bool {
	for _, source := range b.plan.Sources {
		if slices.ContainsFunc(source.Columns, func(c SourceColumn) bool { return !plainType.MatchString(c.Type.Base) }) {
			return false
		}
	}
	for _, f := range b.request.Functions {
		if !f.IsBuiltIn() || f.Volatility != "i" || f.ReadsTimeZone() || readsQuoting.MatchString(f.Name) ||
			slices.ContainsFunc(f.Arguments, func(a Argument) bool { return !plainType.MatchString(a.Type) }) {
			return false
		}
	}
	return len(b.plan.Output.store.domains)+len(b.request.Horizons) == 0 && !strings.Contains(plainConstant.ReplaceAllString(b.request.Query, ""), "'")
}

// fields are the keys, and for each accumulator what came and perhaps whether anything went.
func (s summing) fields() []*rel.Column {
	fields := slices.Clone(s.stored.keys)
	for _, each := range s.sum.accumulators {
		fields = append(fields, each.Column)
		for _, went := range each.partials[1:] {
			fields = append(fields, &rel.Column{Name: went.Name, Type: boolean})
		}
	}
	return fields
}

func (s summing) of(facts *rel.Scan, changes, sumType string) string {
	p, keys := &rel.Printer{Read: s.readSource}, rel.NamesOf(s.stored.keys)
	values, adds := slices.Clone(keys), []string(nil)
	for _, each := range s.sum.accumulators {
		values = append(values, rel.Each(each.partials, func(partial rel.Item) string { return partial.SQL })...)
		adds = append(adds, each.partials[0].SQL+" <> 0")
	}
	rows := p.Open(s.carry(p, s.sum.totals.Input, facts, changes))
	rows.Head, rows.Items = "ROW("+sqltext.List(values)+")::"+sumType, nil
	rows.Tail = rel.GroupBy(keys) + "\nHAVING " + strings.Join(adds, "\n  OR ") + "\nORDER BY " + sqltext.List(keys)
	if slices.ContainsFunc(s.stored.keys, func(key *rel.Column) bool { return !key.Type.Short }) {
		return DefaultBudget().collect(rows.String()+"\nLIMIT ALL", "Sum up the changes", s.plan.Program.Outran, 0)
	}
	return "ARRAY" + sqltext.Parens(rows.String()+"\nLIMIT "+strconv.Itoa(maxSums+1))
}

func (s summing) inLockOrder(sums string) string {
	const alias = "mqtd_each"
	order := append([]string{lockKey(qualify(alias, hashable(s.stored.keys)))}, qualify(alias, s.stored.keys)...)
	return "ARRAY" + sqltext.Parens("SELECT "+alias+" FROM unnest("+sums+") AS "+alias+"\nORDER BY "+sqltext.List(order))
}

// changesFunction starts where the accumulation has summed up its input, and takes the plan's steps from there.
func (s summing) changesFunction(sums *Sums) string {
	program := s.plan.Program
	program.InputType, program.Parameters = sums.Type+"[]", []Variable{{Input, sums.Type}}
	program.Steps = slices.Concat([]Step{{
		About: "Add the sums to " + s.stored.title, When: always, Into: s.stored.changes.Name, SQL: s.sum.addSums("unnest(" + Input + ")"),
	}}, program.Steps[s.sum.stepsAfter:])
	for i, step := range program.Steps {
		// Only recomputing a group adds to the changes that the totals gave.
		program.Steps[i].Whole = step.Into == s.stored.changes.Name && step.Appends
	}
	return s.builder.changesFunction(sums.Changes, program)
}

// keyedRow is the row of a table that has some keys.
type keyedRow struct {
	// from is the table under an alias, and tid its column that holds the ctid.
	from, tid string
	// indexed are the terms of its index, and wanted their values. Together with exact, they find it.
	indexed, wanted []string
	// Both exact and quick compare the keys. Quick starts sooner, but the server expects it to leave one row, which it would rather sort than read backwards for.
	exact, quick string
}

func (r keyedRow) conditions(exact string) []string {
	conditions := []string{exact}
	for i, term := range r.indexed {
		conditions = slices.Insert(conditions, i, term+" = "+r.wanted[i])
	}
	return conditions
}

// newestFirst continues a SELECT. An index holds equal entries in the order of their rows' places, and a new version goes
// towards the end. The server would drop an ORDER BY on a term that is tested for equality, so that test is two.
func (r keyedRow) newestFirst(selected string) string {
	conditions, last := r.conditions(r.exact), len(r.indexed)-1
	conditions[last] = r.indexed[last] + " BETWEEN " + r.wanted[last] + " AND " + r.wanted[last]
	return selected + "FROM " + r.from + "\nWHERE " + strings.Join(conditions, "\n  AND ") + "\nORDER BY " + r.indexed[last] + " DESC\nLIMIT 1"
}

func (r keyedRow) where(lookup Lookup) string {
	if lookup == NewestFirst {
		return r.tid + " = " + sqltext.Parens(r.newestFirst("SELECT "+r.tid+" "))
	}
	return strings.Join(r.conditions(r.quick), "\n  AND ")
}

func (s summing) storedRow(alias string) keyedRow {
	keys := s.stored.keys
	own, wanted := qualify(alias, keys), qualify(Sum, keys)
	return keyedRow{s.stored.table + " AS " + alias, alias + "." + s.stored.tid, hashOf(keys, own), hashOf(keys, wanted), sameRow(own, wanted), s.sameKeys(own, Sum)}
}

// sameKeys is the condition that some values are the keys of a row. Comparing rows suits every type, but takes far longer to start.
func (s summing) sameKeys(values []string, alias string) string {
	wanted := qualify(alias, s.stored.keys)
	if !havePlainTypes(s.stored.keys) {
		return sameRow(values, wanted)
	}
	return strings.Join(notDistinct(values, wanted), "\n  AND ")
}

// shownRow is the table's row for the keys of an alias.
func (s summing) shownRow(alias string) keyedRow {
	output := s.plan.Output.store
	shown := rel.Each(s.stored.keys, func(key *rel.Column) string { return shownKey(output, s.last.columns, key) })
	wanted := rel.Each(output.keys, func(key *rel.Column) string {
		return alias + "." + s.last.columns[slices.Index(output.columns, key)].Name
	})
	return keyedRow{
		output.table + " AS mqtd_stored", "mqtd_stored." + Tid, hashOf(output.keys, qualify("mqtd_stored", output.keys)), hashOf(output.keys, wanted),
		sameRow(shown, qualify(alias, s.stored.keys)), s.sameKeys(shown, alias),
	}
}

var newTotal = regexp.MustCompile(`mqtd_new\.\w+`)

func (s summing) update(lookup Lookup) SumUpdate {
	update := SumUpdate{Store: s.updateStore(lookup, ""), StoreIsTable: s.stored.inResult != nil}
	if !update.StoreIsTable {
		update.Table, update.Trial = s.updateTable(lookup, "")
	}
	return update
}

// updateStore adds Sum, which is a variable unless a FROM clause gives it.
func (s summing) updateStore(lookup Lookup, from string) string {
	merged := map[string]string{}
	var assignments []string
	conditions := []string{"mqtd_new." + s.sum.rows.Name + " > 0"}
	for _, each := range s.sum.accumulators {
		merged["mqtd_new."+each.Column.Name] = "(" + each.merged + ")"
		assignments = append(assignments, each.Column.Name+" = "+each.merged)
		if each.stale != "" {
			conditions = append(conditions, "("+each.stale+") IS NOT TRUE")
		}
	}
	stored := s.storedRow("mqtd_old")
	return sqltext.Fill(`
		UPDATE {table}
		SET {assignments}
		{from}
		WHERE {row}
		  AND {settled}`, sqltext.Holes{
		"table": stored.from, "assignments": sqltext.List(assignments), "from": from, "row": stored.where(lookup),
		"settled": newTotal.ReplaceAllStringFunc(strings.Join(conditions, "\nAND "), func(total string) string { return merged[total] }),
	})
}

// updateTable shows Totals, which is a variable unless a query is named to give it.
func (s summing) updateTable(lookup Lookup, totals string) (statement, trial string) {
	p, output := &rel.Printer{Read: s.readSource}, s.plan.Output.store
	fresh := rel.Select{Items: rel.Each(s.stored.columns, func(c *rel.Column) rel.Item { return item(c.Name, Totals+"."+c.Name) })}
	mayFail, computes := len(output.domains) > 0, false
	for i, n := range s.last.above {
		fresh = p.RowWise(n, fresh)
		// The first gives the aggregates' results.
		mayFail = mayFail || i > 0 && slices.ContainsFunc(rel.Exprs(n), func(e *rel.Expr) bool { return !e.CannotFail() })
		computes = computes || i > 0 && slices.ContainsFunc(rel.Exprs(n), func(e *rel.Expr) bool { return e.Column == nil })
	}
	fresh = result(p, fresh, s.last.columns, output.columns)
	if mayFail {
		trial = "SELECT " + sqltext.List(output.values()) + "\nFROM " + parens(fresh) + " AS mqtd_fresh"
	}
	var assignments, before, after []string
	for i, column := range output.columns {
		if !slices.Contains(s.stored.keys, s.last.columns[i]) {
			assignments = append(assignments, column.Name+" = "+output.value(i, "mqtd_fresh."))
			before, after = append(before, column.Type.Cast("mqtd_stored."+column.Name)), append(after, column.Type.Cast("mqtd_fresh."+column.Name))
		}
	}
	if len(assignments) == 0 {
		return "", ""
	}
	// A sum nearly always changes a row that shows the aggregates as they are, so for a writer to look first would be a waste.
	// A refresh reports how many rows changed.
	shown, from, differs := s.shownRow(Sum), parens(fresh), ""
	if totals != "" {
		shown, from = s.shownRow(Totals), totals+" AS "+Totals+", LATERAL "+from
	}
	if computes || totals != "" {
		differs = "\n  AND NOT record_image_eq(" + row(before) + ", " + row(after) + ")"
	}
	return sqltext.Fill(`
		UPDATE {table}
		SET {assignments}
		FROM {fresh} AS mqtd_fresh
		WHERE {row}`, sqltext.Holes{
		"table": shown.from, "assignments": sqltext.List(assignments), "fresh": from, "row": shown.where(lookup) + differs,
	}), trial
}
