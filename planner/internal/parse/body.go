package parse

import (
	"encoding/json"
	"regexp"
	"slices"
	"strconv"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/mqtd/mqtd/internal/sqltext"
)

// Routine is a function in SQL or PL/pgSQL.
type Routine struct {
	Language, Source string
	Parameters       []Variable
	Result           string
	// Columns holds the type of each column, if it returns rows.
	Columns []string
}

// Variable is a parameter, which may have no name, or a declared variable. Its Type is SQL.
type Variable struct{ Name, Type string }

// Body is all that a routine evaluates, without the order in which it does.
type Body struct {
	// Variables start with the parameters.
	Variables []Variable
	// Queries are SELECTs over the Variables, each cast to the type that its value is assigned to.
	Queries []string
}

// unreadWords start what a Body cannot stand for: statements that are made at run time or that write, cursors, and
// names whose type is not in the text.
var unreadWords = []string{
	"execute", "perform", "call", "insert", "update", "delete", "merge", "commit", "rollback", "cursor", "refcursor", "fetch",
	"diagnostics", "alias", "rowtype", "record", "variable_conflict",
}

// ReadBody takes a routine apart. If it cannot, the error is an *Unsupported whose reason follows "its body".
func ReadBody(routine Routine) (body Body, err error) {
	defer recoverFailure(&err)
	scanned, err := pg.Scan(routine.Source)
	if err != nil {
		unsupported("has syntax that mqtd cannot read")
	}
	checkDepth(routine.Source)
	previous := ""
	for _, token := range scanned.Tokens {
		word := strings.ToLower(routine.Source[token.Start:token.End])
		if slices.Contains(unreadWords, word) || previous == "%" && word == "type" {
			unsupported("uses %s", strings.ToUpper(word))
		}
		previous = word
	}
	r := bodyReader{routine: routine, body: Body{Variables: slices.Clone(routine.Parameters)}}
	switch {
	case routine.Language == "sql" && routine.Columns != nil:
		r.rows()
	case routine.Language == "sql":
		r.query(routine.Source, routine.Result)
	case routine.Columns != nil:
		unsupported("returns rows, which mqtd follows only in LANGUAGE sql")
	default:
		r.procedural()
	}
	return r.body, nil
}

type bodyReader struct {
	routine Routine
	body    Body
	// types holds the type of each variable by its number, and expressions counts those that were read.
	types       []string
	expressions int
}

// singleSelect returns a SELECT in parentheses, and refuses anything else.
func singleSelect(sql string) string {
	tree, err := pg.Parse(sql)
	if err != nil || len(tree.Stmts) != 1 || tree.Stmts[0].Stmt.GetSelectStmt() == nil {
		unsupported("has a statement that is not a single SELECT")
	}
	if length := tree.Stmts[0].StmtLen; length > 0 {
		sql = sql[:tree.Stmts[0].StmtLocation+length]
	}
	return "(" + strings.TrimSpace(sql) + "\n)"
}

// query notes a single SELECT whose value is assigned to a type, if one is given.
func (r *bodyReader) query(sql, to string) {
	sql = "SELECT " + singleSelect(sql)
	if to != "" {
		sql += "::" + to
	}
	r.body.Queries = append(r.body.Queries, sql)
}

// rows notes the SELECT of a function that returns rows.
func (r *bodyReader) rows() {
	var names, casts []string
	for i, to := range r.routine.Columns {
		names = append(names, "c"+strconv.Itoa(i+1))
		casts = append(casts, names[i]+"::"+to)
	}
	r.body.Queries = []string{"SELECT " + sqltext.List(casts) + " FROM " + singleSelect(r.routine.Source) + " AS result (" + sqltext.List(names) + ")"}
}

// The parser's JSON wraps each node in an object whose one key is its kind.
type (
	expression struct {
		Node *struct{ Query string } `json:"PLpgSQL_expr"`
	}
	datum struct {
		Refname  string
		Lineno   int
		Datatype struct {
			Node struct{ Typname string } `json:"PLpgSQL_type"`
		}
		Default expression `json:"default_val"`
		Fields  []struct{ Varno int }
	}
	// step is a statement, or an arm of one.
	step struct {
		Varno                                   int
		Expr, Cond, Lower, Upper, Step, Sqlstmt expression
		Subject                                 expression `json:"t_expr"`
		Params                                  []expression
		Target                                  map[string]datum
		Body, Stmts, Action, Options            steps
		Then                                    steps `json:"then_body"`
		Elsif                                   steps `json:"elsif_list"`
		Else                                    steps `json:"else_body"`
		When                                    steps `json:"case_when_list"`
		Otherwise                               steps `json:"else_stmts"`
		Handlers                                steps `json:"exc_list"`
		Exceptions                              map[string]step
	}
	steps []map[string]step
)

func (r *bodyReader) procedural() {
	var parameters []string
	for _, parameter := range r.routine.Parameters {
		r.types = append(r.types, parameter.Type)
		// The parser has no catalog to look a type up in.
		parameters = append(parameters, Variable{parameter.Name, "text"}.Declaration())
	}
	text, err := pg.ParsePlPgSqlToJSON("CREATE FUNCTION f(" + strings.Join(parameters, ", ") + ") RETURNS text LANGUAGE plpgsql AS " + sqltext.Dollar(r.routine.Source))
	var parsed []struct {
		Function struct {
			Datums []map[string]datum
			Action map[string]step
		} `json:"PLpgSQL_function"`
	}
	if err != nil || json.Unmarshal([]byte(text), &parsed) != nil || len(parsed) != 1 {
		unsupported("has syntax that mqtd cannot read")
	}
	for _, wrapped := range parsed[0].Function.Datums[len(parameters):] {
		r.declare(wrapped["PLpgSQL_var"])
	}
	r.steps(steps{parsed[0].Function.Action}, "")
	if r.expressions != strings.Count(text, `"PLpgSQL_expr":`) {
		unsupported("has an expression that mqtd cannot place")
	}
}

// Declaration is the variable as a list of parameters spells it.
func (v Variable) Declaration() string {
	if v.Name == "" {
		return v.Type
	}
	return sqltext.Ident(v.Name) + " " + v.Type
}

// caseSubject is how the parser names the value that a CASE statement compares.
var caseSubject = regexp.MustCompile(`^"?__Case__Variable_\d+__"?`)

// declare leaves out the variables that the server fills, so that an expression which reads one is refused.
func (r *bodyReader) declare(d datum) {
	variable := Variable{d.Refname, strings.TrimSpace(d.Datatype.Node.Typname)}
	if name, quoted := strings.CutPrefix(variable.Type, `pg_catalog."`); quoted {
		variable.Type = strings.TrimSuffix(name, `"`)
	}
	r.types = append(r.types, variable.Type)
	if d.Lineno > 0 && d.Refname != "sqlstate" && d.Refname != "sqlerrm" && !caseSubject.MatchString(d.Refname) && !slices.Contains(r.body.Variables, variable) {
		r.body.Variables = append(r.body.Variables, variable)
	}
	r.value(d.Default, variable.Type)
}

func (r *bodyReader) value(e expression, to string) {
	if e.Node != nil {
		if r.expressions++; !strings.EqualFold(e.Node.Query, "null") {
			r.query("SELECT "+e.Node.Query, to)
		}
	}
}

func (r *bodyReader) typeOf(number int) string {
	if number >= len(r.types) || r.types[number] == "" {
		unsupported("assigns to a row")
	}
	return r.types[number]
}

var assignment = regexp.MustCompile(`^("[^"]+"|[\w$]+)\s*:?=`)

// steps reads statements. The subject is that of the CASE whose arms they are.
func (r *bodyReader) steps(all steps, subject string) {
	for _, wrapped := range all {
		for kind, s := range wrapped {
			r.step(strings.TrimPrefix(strings.TrimPrefix(kind, "PLpgSQL_"), "stmt_"), s, subject)
		}
	}
}

func (r *bodyReader) step(kind string, s step, subject string) {
	switch kind {
	case "assign":
		target := assignment.FindString(s.Expr.Node.Query)
		if target == "" {
			unsupported("assigns to a part of a value")
		}
		s.Expr.Node.Query = s.Expr.Node.Query[len(target):]
		r.value(s.Expr, r.typeOf(s.Varno))
	case "foreach_a":
		r.value(s.Expr, r.typeOf(s.Varno)+"[]")
	case "return":
		r.value(s.Expr, r.routine.Result)
	case "case_when":
		s.Expr.Node.Query = caseSubject.ReplaceAllLiteralString(s.Expr.Node.Query, "("+subject+"\n)")
		r.value(s.Expr, "boolean")
	case "execsql":
		fields := s.Target["PLpgSQL_row"].Fields
		if len(fields) != 1 {
			unsupported("has a statement that does not select into one variable")
		}
		r.expressions++
		r.query(s.Sqlstmt.Node.Query, r.typeOf(fields[0].Varno))
	case "block", "exception_block", "exception", "if", "if_elsif", "case", "loop", "while", "fori", "exit", "raise", "raise_option":
		r.value(s.Cond, "boolean")
		for _, e := range append(s.Params, s.Expr, s.Subject) {
			r.value(e, "")
		}
		for _, e := range []expression{s.Lower, s.Upper, s.Step} {
			r.value(e, "integer")
		}
	default:
		unsupported("has a kind of statement that mqtd does not read (%s)", kind)
	}
	if s.Subject.Node != nil {
		subject = s.Subject.Node.Query
	}
	r.steps(slices.Concat(s.Body, s.Stmts, s.Action, s.Options, s.Then, s.Elsif, s.Else, s.When, s.Otherwise, s.Handlers, steps{s.Exceptions}), subject)
}
