package rel

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/mqtd/mqtd/planner/schema"
)

// Column is a value in a row. It is known by its address, and its name is unique in the whole
// query, so SQL never has to qualify it.
type Column = schema.Column

// Expr is a scalar expression: SQL text around other expressions.
type Expr struct {
	// Text has one more piece than Args.
	Text []string
	Args []*Expr
	// Operator is set for AND, OR, NOT, EXISTS and a binary operator, without its schema.
	Operator string
	// Column is set for a reference to a column. Query is set for a subquery, whose Args are
	// then what it selects.
	Column *Column
	Query  Node
	// Clock is set for now() and its like, and Set for a set-returning function.
	Clock, Set bool
	// Bucket is set for a call of TimescaleDB's time_bucket.
	Bucket bool
	// Whole is set where no argument may be evaluated apart from the rest, as in CASE.
	Whole bool
	// Row is set for ROW(…), which no column can hold.
	Row bool
	// Harmless is set for a test of plain columns and literals that no value can make fail, and
	// that reads the same under any settings.
	Harmless bool
}

// Ref refers to a column.
func Ref(column *Column) *Expr { return &Expr{Column: column} }

// Refs refers to each column.
func Refs(columns []*Column) []*Expr { return Each(columns, Ref) }

// Verbatim is SQL with nothing in it to look at.
func Verbatim(sql string) *Expr { return &Expr{Text: []string{sql}} }

// Format puts one expression in place of each ? of a pattern, which must not hold a user's text.
func Format(pattern string, args ...*Expr) *Expr {
	return &Expr{Text: strings.Split(pattern, "?"), Args: args}
}

// Joined lists expressions between an opening and a closing text.
func Joined(opening, separator, closing string, args []*Expr) *Expr {
	if len(args) == 0 {
		return Verbatim(opening + closing)
	}
	text := append([]string{opening}, slices.Repeat([]string{separator}, len(args)-1)...)
	return &Expr{Text: append(text, closing), Args: args}
}

// Equal compares two values with the given equality operator.
func Equal(left *Expr, operator string, right *Expr) *Expr {
	equal := Joined("(", " "+operator+" ", ")", []*Expr{left, right})
	equal.Operator = "="
	return equal
}

// And holds when all the conditions do.
func And(conditions []*Expr) *Expr {
	if len(conditions) == 1 {
		return conditions[0]
	}
	and := Joined("(", " AND ", ")", conditions)
	and.Operator = "AND"
	return and
}

// Or holds when any of the conditions does.
func Or(conditions []*Expr) *Expr {
	if len(conditions) == 1 {
		return conditions[0]
	}
	or := Joined("(", " OR ", ")", conditions)
	or.Operator = "OR"
	return or
}

// Not negates a condition.
func Not(condition *Expr) *Expr {
	not := Format("(NOT ?)", condition)
	not.Operator = "NOT"
	return not
}

// IsNull tests a value itself: a composite of NULLs does not count, as it would for IS NULL.
func IsNull(e *Expr, of schema.Type) *Expr {
	if of.Base == "" {
		return Format("(? IS NOT DISTINCT FROM NULL)", e)
	}
	return Format("(? IS NULL)", e)
}

// NotNull holds where a column has a value, even a composite of NULLs.
func NotNull(column *Column) *Expr {
	test := Format("(? IS DISTINCT FROM NULL)", Ref(column))
	test.Harmless = true
	return test
}

// Subquery selects columns of a node.
func Subquery(query Node, columns ...*Column) *Expr { return &Expr{Query: query, Args: Refs(columns)} }

// Cast gives an expression a type.
func Cast(e *Expr, to schema.Type) *Expr { return Joined("(", "", to.Cast(")"), []*Expr{e}) }

// Null is the NULL of a type.
func Null(of schema.Type) *Expr { return Verbatim(of.Cast("NULL")) }

// Conjuncts splits a condition at its ANDs.
func (e *Expr) Conjuncts() []*Expr {
	if e.Operator != "AND" {
		return []*Expr{e}
	}
	var all []*Expr
	for _, arg := range e.Args {
		all = append(all, arg.Conjuncts()...)
	}
	return all
}

// Find returns the parts of an expression that pass a test. It does not enter subqueries.
func (e *Expr) Find(test func(*Expr) bool) []*Expr {
	if test(e) {
		return []*Expr{e}
	}
	if e.Query != nil {
		return nil
	}
	var found []*Expr
	for _, arg := range e.Args {
		found = append(found, arg.Find(test)...)
	}
	return found
}

// Subqueries returns the parts of an expression that are subqueries.
func (e *Expr) Subqueries() []*Expr {
	return e.Find(func(part *Expr) bool { return part.Query != nil })
}

// HasClock tells whether an expression reads the time outside its subqueries.
func (e *Expr) HasClock() bool {
	return len(e.Find(func(part *Expr) bool { return part.Clock })) > 0
}

// Moves tells whether an expression can change while the row that it is computed from does not.
func (e *Expr) Moves() bool {
	return e.HasClock() || slices.ContainsFunc(e.Subqueries(), func(sub *Expr) bool { return !Constant(sub.Query) })
}

// CannotFail tells whether a condition is built of Harmless tests and boolean columns alone.
func (e *Expr) CannotFail() bool {
	if e.Operator == "AND" || e.Operator == "OR" || e.Operator == "NOT" {
		return !slices.ContainsFunc(e.Args, func(arg *Expr) bool { return !arg.CannotFail() })
	}
	return e.Harmless || e.Column != nil
}

// HasSet tells whether an expression may yield several values.
func (e *Expr) HasSet() bool {
	return len(e.Find(func(part *Expr) bool { return part.Set })) > 0
}

// Rewrite replaces each outermost part for which replace returns an expression.
func (e *Expr) Rewrite(replace func(*Expr) *Expr) *Expr {
	if other := replace(e); other != nil {
		return other
	}
	if e.Query != nil {
		return e
	}
	copied := *e
	copied.Harmless = false // It may get other arguments.
	copied.Args = Each(e.Args, func(arg *Expr) *Expr { return arg.Rewrite(replace) })
	return &copied
}

// Same tells whether two expressions are spelled alike, over the same columns and subqueries.
func Same(a, b *Expr) bool {
	return a.Column == b.Column && a.Query == b.Query && slices.Equal(a.Text, b.Text) && slices.EqualFunc(a.Args, b.Args, Same)
}

// Uses returns the columns that expressions take from outside themselves.
func Uses(exprs ...*Expr) []*Column {
	var used []*Column
	for _, e := range exprs {
		switch {
		case e.Column != nil:
			used = Merge(used, []*Column{e.Column})
		case e.Query != nil:
			used = Merge(used, Free(e.Query))
		default:
			used = Merge(used, Uses(e.Args...))
		}
	}
	return used
}

// Names hands out names that are unique within one query and need no quotes.
type Names struct {
	// IsKeyword tells whether SQL gives a word a meaning.
	IsKeyword func(string) bool
	// hints maps each name that is taken to what it was made from.
	hints map[string]string
}

// New returns a name like the hint. It never starts with mqtd_, which generated SQL keeps for itself.
func (n *Names) New(hint string) string {
	const longest = 40
	base := strings.Trim(strings.Map(func(r rune) rune {
		if r >= 'a' && r <= 'z' || r >= '0' && r <= '9' {
			return r
		}
		return '_'
	}, strings.ToLower(hint)), "_")
	base = base[:min(len(base), longest)]
	if base == "" || base[0] <= '9' || strings.HasPrefix(base, "mqtd") {
		base = "c" + base
	}
	if n.hints == nil {
		n.hints = map[string]string{}
	}
	name := base
	for i := 2; n.hints[name] != "" || n.IsKeyword(name); i++ {
		name = base + "_" + strconv.Itoa(i)
	}
	n.hints[name] = cmp.Or(n.hints[hint], hint, name)
	return name
}

// Hint returns what a name was made from.
func (n *Names) Hint(name string) string { return cmp.Or(n.hints[name], name) }

// Column returns a new column named like the hint.
func (n *Names) Column(hint string, of schema.Type) *Column {
	of.Domain = ""
	return &Column{Name: n.New(hint), Type: of}
}
