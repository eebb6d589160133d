package planner

import (
	"math/big"
	"slices"
	"strings"

	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner/internal/rel"
)

// Subtracting a float would leave the rounding that adding it caused. So floats are summed without
// any rounding, and the sum is rounded once, when it is shown. An everyday float is split into two
// bigints, which the server sums quickly: its whole part, and its fraction in units of 2^-62. One
// that is too large or too small for that is spelled out as a numeric.
const (
	everydayFloat = "(abs(?) < '1e18' AND (abs(?) > '1e-3' OR ? = '0'))"
	wholePart     = "trunc(?)::bigint"
	fractionPart  = "((? - trunc(?)) * '4611686018427387904')::bigint"
)

// fractionUnit is 2^-62, in all its digits.
var fractionUnit = new(big.Int).Exp(big.NewInt(5), big.NewInt(62), nil).String() + "e-62"

// exactFloat is a float in three arguments that add up to it. Either rest or the two others are NULL.
type exactFloat struct {
	whole, fraction, rest *rel.Column
	// square is the exact square.
	square *rel.Expr
}

func (a *accumulation) exactFloat(x *rel.Expr) exactFloat {
	if a.typeOf(x).Base != "float8" {
		x = rel.Format("?::float8", x)
	}
	everyday, whole, fraction := rel.Format(everydayFloat, x, x, x), rel.Format(wholePart, x), rel.Format(fractionPart, x, x)
	rest, joined := rel.Format(a.defineSpelledOut()+"(?)", x), rel.Format("(?::numeric + ?::numeric * "+fractionUnit+")", whole, fraction)
	return exactFloat{
		a.typedArgument("whole", rel.Format("CASE WHEN ? THEN ? END", everyday, whole), bigint),
		a.typedArgument("fraction", rel.Format("CASE WHEN ? THEN ? END", everyday, fraction), bigint),
		a.typedArgument("rest", rel.Format("CASE WHEN NOT ? THEN ? END", everyday, rest), numeric),
		rel.Format("CASE WHEN ? THEN ? * ? ELSE ? * ? END", everyday, joined, joined, rest, rest),
	}
}

// floatSum is the exact sum, as a numeric.
func (a *accumulation) floatSum(x exactFloat) *rel.Expr {
	return rel.Format("(coalesce(? + ? * "+fractionUnit+", '0') + coalesce(?, '0'))",
		a.sum(x.whole, "sum", "{x}"), a.sum(x.fraction, "sum", "{x}"), a.sum(x.rest, "sum", "{x}"))
}

// evaluatedOnce returns a column for an expression that other arguments mention many times.
func (a *accumulation) evaluatedOnce(e *rel.Expr) *rel.Expr {
	if e.Column != nil {
		return e
	}
	i := slices.IndexFunc(a.beforehand, func(def rel.Def) bool { return rel.Same(def.Expr, e) })
	if i < 0 {
		i, a.beforehand = len(a.beforehand), append(a.beforehand, rel.Def{Column: a.names.Column("value", a.typeOf(e)), Expr: e})
	}
	return rel.Ref(a.beforehand[i].Column)
}

// sumsFloats tells whether an aggregate is one that ofFloats gives. The server adds up a sum of reals in
// single precision, and so strays far from the exact sum, which would not be the query's answer.
func (a *accumulation) sumsFloats(aggregate rel.Aggregate) bool {
	return aggregate.Column.Type.Base == "float8" && aggregate.Within == nil && !aggregate.Distinct && !a.insertsOnly &&
		aggregate.Function != "min" && aggregate.Function != "max"
}

// ofFloats gives the sum, the average or a spread of floats.
func (a *accumulation) ofFloats(value *rel.Expr, function string) *rel.Expr {
	value = a.evaluatedOnce(value)
	n, x := rel.Ref(a.count(a.argument(value))), a.exactFloat(value)
	return rel.Format("CASE WHEN ? > 0 THEN ? END", n, a.fromFloatSum(x, n, function))
}

func (a *accumulation) fromFloatSum(x exactFloat, n *rel.Expr, function string) *rel.Expr {
	sum := a.floatSum(x)
	switch function {
	case "sum":
		return rel.Format("?::float8", sum)
	case "avg":
		return rel.Format("?::float8 / ?", sum, n)
	}
	squares := a.sum(a.typedArgument("square", x.square, numeric), "sum", "{x}")
	variance := rel.Format("(?::numeric * ? - ? * ?) / (?::numeric * nullif(?, 0)::numeric)", n, squares, sum, sum, n, degreesOfFreedom(n, function))
	// A cast refuses what is too small for a float, so that is rounded away.
	value := rel.Format("round(?, 323)::float8", variance)
	if strings.HasPrefix(function, "stddev") {
		return rel.Format("sqrt(?)", value)
	}
	return value
}

// defineSpelledOut creates the function that gives a float's exact value, from its bits. A cast keeps only 15 digits.
// Its setting spares the server reading the body for each mention, only to find that it cannot be inlined.
func (b *builder) defineSpelledOut() string {
	return b.defineOnce("spelled_out", `
		CREATE FUNCTION {name}(float8) RETURNS numeric
		LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog
		RETURN (
		  SELECT CASE
		    WHEN biased = 2047 THEN $1::numeric
		    WHEN exponent >= 0 THEN mantissa * trunc(2::numeric ^ exponent)
		    ELSE mantissa * trunc(5::numeric ^ (-exponent)) * ('1e' || exponent::text)::numeric
		  END
		  FROM (SELECT ('x' || encode(float8send($1), 'hex'))::bit(64)::bigint) AS raw (bits),
		    LATERAL (SELECT (bits >> 52) & 2047) AS field (biased),
		    LATERAL (SELECT greatest(biased, 1) - 1075, sign($1)::bigint * ((bits & 4503599627370495) + (least(biased, 1) << 52))) AS parts (exponent, mantissa)
		)`)
}

// defineOnce adds a function to the plan's code unless it is there, and returns its name.
func (b *builder) defineOnce(name, template string) string {
	name = b.object(name)
	if code := sqltext.Fill(template, sqltext.Holes{"name": name}); !slices.Contains(b.plan.Code, code) {
		b.addCode(code)
	}
	return name
}
