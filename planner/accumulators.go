package planner

import (
	"slices"
	"strings"

	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner/internal/rel"
)

// accumulator is a stored total. Its Def computes it from plain rows.
type accumulator struct {
	rel.Def
	// partials sum up a delta. Merged is the new total, from mqtd_old and mqtd_change.
	partials []rel.Item
	merged   string
	// stale holds when merged may be wrong. It may also use mqtd_new.
	stale string
	// linear is set when a row that both comes and goes in a delta leaves no trace.
	linear bool
}

// formula is an accumulator as templates. In them {x} is the argument; {old} and {new} are the total
// before and after; {came} and {went} are the partials.
type formula struct {
	hint, fresh, came, went, merged, stale string
	linear                                 bool
}

func (a *accumulation) add(f formula, argument *rel.Column, more sqltext.Holes) *rel.Column {
	fresh := rel.Verbatim(f.fresh)
	if argument != nil {
		fresh = rel.Format(strings.ReplaceAll(f.fresh, "{x}", "?"), slices.Repeat([]*rel.Expr{rel.Ref(argument)}, strings.Count(f.fresh, "{x}"))...)
	}
	if i := slices.IndexFunc(a.accumulators, func(known accumulator) bool { return rel.Same(known.Expr, fresh) }); i >= 0 {
		return a.accumulators[i].Column
	}
	holes := sqltext.Holes{}
	if argument != nil {
		f.hint, holes["x"] = argument.Name+"_"+f.hint, argument.Name
	}
	total := a.names.Column(f.hint, a.typeOf(fresh))
	came, went := total.Name, "mqtd_went_"+total.Name
	holes["old"], holes["new"], holes["came"], holes["went"] = "mqtd_old."+total.Name, "mqtd_new."+total.Name, "mqtd_change."+came, "mqtd_change."+went
	for name, sql := range more {
		holes[name] = sql
	}
	added := accumulator{
		Def:      rel.Def{Column: total, Expr: fresh},
		partials: []rel.Item{{Name: came, SQL: sqltext.Fill(f.came, holes)}},
		merged:   sqltext.Fill(f.merged, holes), stale: sqltext.Fill(f.stale, holes), linear: f.linear,
	}
	if f.went != "" {
		added.partials = append(added.partials, rel.Item{Name: went, SQL: sqltext.Fill(f.went, holes)})
	}
	a.accumulators = append(a.accumulators, added)
	return total
}

const (
	plus    = "coalesce({old} + {came}, {old}, {came})"
	anyWent = "bool_or(mqtd_weight < 0 AND {x} IS NOT NULL)"
)

// count counts the rows in which an argument is not NULL, or all rows.
func (a *accumulation) count(argument *rel.Column) *rel.Column {
	f := formula{hint: "count", fresh: "count(*)", came: "sum(mqtd_weight)", merged: "coalesce({old}, 0) + coalesce({came}, 0)", linear: true}
	if argument != nil {
		f.fresh, f.came = "count({x})", "sum(mqtd_weight) FILTER (WHERE {x} IS DISTINCT FROM NULL)"
	}
	return a.add(f, argument, nil)
}

// sum adds up an expression of {x}. It is nil for a type that it does not know.
// Operands are cast to the types of an operator, as a new connection would otherwise read all operators of its name.
func (a *accumulation) sum(argument *rel.Column, hint, term string) *rel.Expr {
	f := formula{hint: hint, fresh: "sum(" + term + ")", came: "sum(" + term + " * mqtd_weight)", merged: plus, linear: true}
	switch argument.Type.Base {
	case "int2", "int4":
		f.came = "sum(" + term + " * mqtd_weight::bigint)"
		f.merged = "coalesce({old}::numeric + {came}, {old}, {came})"
	case "int8":
		f.came = "sum(" + term + "::numeric * mqtd_weight::numeric)"
	case "interval":
		// Multiplying goes through a float, which is exact only up to some centuries.
		f.came = "sum(CASE mqtd_weight WHEN 1 THEN {x} WHEN -1 THEN -{x} ELSE {x} * mqtd_weight END)"
		f.linear = false
		if !a.insertsOnly {
			// An infinity cannot be subtracted: trying raises an error.
			f.came += " FILTER (WHERE mqtd_weight > 0 OR isfinite({x}))"
			f.went, f.stale = "bool_or(mqtd_weight < 0 AND NOT isfinite({x}))", "{went}"
			f.merged = "CASE WHEN {went} THEN NULL ELSE " + plus + " END"
		}
	case "money":
	case "numeric":
		f.came = "sum(" + term + " * mqtd_weight::numeric)"
		// NaN and the infinities go into a sum, but do not come out again.
		f.went, f.stale = anyWent, "{went} AND {new} IN ('NaN', 'Infinity', '-Infinity')"
	case "float4", "float8":
		// Subtracting a float would leave the rounding that adding it caused.
		f.went, f.stale, f.linear = anyWent, "{went}", false
		a.rereads = append(a.rereads, "a floating-point value leaves it")
	default:
		return nil
	}
	return rel.Ref(a.add(f, argument, nil))
}

// exactSum is sum with no more decimals than the values that are left have. Those decide how many
// digits a division gives. One number counts the values of each scale, in ten digits apiece.
func (a *accumulation) exactSum(argument *rel.Column, hint, term, power string) *rel.Expr {
	total := a.sum(argument, hint, term)
	if argument.Type.Base != "numeric" || a.definitions.hasOneScale(rel.Ref(argument), a.typeOf) {
		return total
	}
	const tally = "('1e' || 10 * scale({x}))::numeric"
	scales := a.add(formula{hint: "scales", fresh: "sum(" + tally + ")", came: "sum(" + tally + " * mqtd_weight)", merged: plus, linear: true}, argument, nil)
	return rel.Format("round(?, coalesce((length(?::text) - 1) / 10, 0)"+power+")", total, rel.Ref(scales))
}

// extreme keeps a minimum or maximum until it leaves, and nothing at least as far out comes.
func (a *accumulation) extreme(argument *rel.Column, function string) *rel.Expr {
	pick, beyond := "greatest", ">"
	if function == "min" {
		pick, beyond = "least", "<"
	}
	replaces := beyond
	if argument.Type.EqualMeansIdentical {
		replaces += "="
	}
	a.rereads = append(a.rereads, "its minimum or maximum leaves")
	return rel.Ref(a.add(formula{
		hint: function, fresh: function + "({x})",
		came: function + "({x}) FILTER (WHERE mqtd_weight > 0)", went: function + "({x}) FILTER (WHERE mqtd_weight < 0)",
		merged: pick + "({old}, {came})",
		stale:  "{went} " + beyond + "= {old} AND ({came} " + replaces + " {went}) IS NOT TRUE",
	}, argument, nil))
}

// bits keeps a bitwise aggregate. Only an exclusive or can take a value back.
func (a *accumulation) bits(argument *rel.Column, function string) *rel.Expr {
	operator := map[string]string{"bit_and": "&", "bit_or": "|", "bit_xor": "#"}[function]
	f := formula{hint: function, fresh: function + "({x})", merged: "coalesce({old} " + operator + " {came}, {old}, {came})"}
	f.came, f.went, f.stale = f.fresh, anyWent, "{went}"
	if function == "bit_xor" {
		f.came, f.went, f.stale = "bit_xor(CASE WHEN mqtd_weight % 2 = 0 THEN {x} # {x} ELSE {x} END)", "", ""
	} else {
		a.rereads = append(a.rereads, "a value leaves its "+function)
	}
	return rel.Ref(a.add(f, argument, nil))
}

// watchSpelling keeps a group's key as one of its rows spells it, where equal values can differ
// as 1.0 and 1.00 do. While all rows agree with the stored key, their hashes add up to its hash
// times their number.
func (a *accumulation) watchSpelling(key *rel.Column) {
	hash := func(value string) string { return "hashtextextended(" + spelling(value) + ", 0)" }
	spelled := a.argument(rel.Format(hash("?"), rel.Ref(key)))
	a.add(formula{
		hint: "spellings", fresh: "sum({x})", came: "sum({x}::numeric * mqtd_weight::numeric)", went: anyWent, merged: plus,
		stale: "{went} AND {new} <> {rows}::numeric * {hash}::numeric",
	}, spelled, sqltext.Holes{"rows": "mqtd_new." + a.rows.Name, "hash": hash("mqtd_new." + key.Name)})
}
