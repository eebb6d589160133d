package planner

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Function is a function that a query calls.
type Function struct {
	Schema, Name string
	// Volatility is i, s or v, as in pg_proc.
	Volatility string
	// Extension names the extension that it belongs to, if any, and Compiled is set if it is written in C.
	Extension string
	Compiled  bool
	// Arguments are those that it declares.
	Arguments []Argument
	// Cause completes "it …" for a call that the query's text does not show: "turns regrole into text".
	Cause string
	// Doubt, if set, says why the result may change unseen, whatever the function's label.
	Doubt string
	// Proven is set if its body was read, and does nothing but call functions that are listed beside it.
	Proven bool
}

// Argument is an argument of a call.
type Argument struct {
	// Type is the name in pg_type.
	Type string
	// Constant is the value as the server holds it in memory, or nil if it is no constant.
	Constant []byte
}

// IsBuiltIn tells whether the function comes with the server.
func (f Function) IsBuiltIn() bool { return f.Schema == "pg_catalog" && f.Extension == "" }

// String names the function as a message does.
func (f Function) String() string {
	if f.IsBuiltIn() {
		return f.Name + "()"
	}
	return f.Schema + "." + f.Name + "()"
}

// Use completes "it …" with how the query comes to call the function.
func (f Function) Use() string {
	if f.Cause != "" {
		return f.Cause + " with " + f.String()
	}
	return "calls " + f.String()
}

func (f Function) takes(typeName string) bool {
	return slices.ContainsFunc(f.Arguments, func(a Argument) bool { return a.Type == typeName })
}

func anyOf(patterns ...string) *regexp.Regexp {
	return regexp.MustCompile(`^(` + strings.Join(patterns, "|") + `)$`)
}

// settingsOnly matches the built-in STABLE functions that depend on nothing but their arguments and the
// pinned settings. Those that take any type are as pure as that type's input or output function, which
// is listed as a call of its own.
var settingsOnly = anyOf(
	`(date|time|timestamp|timestamptz|interval|cash|xml)_(in|out)`,
	`(date|timestamp|timestamptz)_(eq|ne|lt|le|gt|ge|cmp)_(date|timestamp|timestamptz)`,
	`timestamptz_(pl|mi)_interval`, `interval_pl_timestamptz`, `date_(part|trunc|add|subtract)`,
	`date`, `time`, `timetz`, `timestamp`, `timestamptz`, `timezone`, `extract`, `overlaps`, `make_timestamptz`, `generate_series`, `in_range`,
	`to_(char|date|number|timestamp|json|jsonb|tsvector|tsquery)`, `(plain|phrase|websearch_)to_tsquery`, `ts_headline`, `ts_match_t[tq]`,
	`jsonb?_(agg|object_agg|build|populate|to|path)(_\w+)?`, `row_to_json`, `array_to_(json|string)`,
	`concat(_ws)?`, `format`, `quote_(literal|nullable)`, `anytextcat`, `textanycat`,
	`length`, `convert(_from|_to)?`, `money`, `numeric`, `xml(_is_well_formed)?`,
)

// translated matches the functions that the translation looks into, which it can only where the query's text shows them.
var translated = anyOf(`now`, `transaction_timestamp`, `statement_timestamp`, `age`, `current_setting`)

// checkPure refuses a query whose result can change while its sources and the clock do not.
func checkPure(functions []Function) error {
	for _, f := range functions {
		if fault := f.Impurity(); fault != "" {
			return &Unsupported{Reason: fmt.Sprintf("it %s, %s", f.Use(), fault)}
		}
	}
	return nil
}

// Impurity says why a call may give another result for the same arguments and settings, if it may.
func (f Function) Impurity() string {
	switch {
	case f.Doubt != "":
		return f.Doubt
	case f.Volatility == "i" || f.Proven || f.Extension == "unaccent" && f.Compiled || f.Threshold() != "":
		return ""
	case f.Volatility == "v" && f.IsBuiltIn():
		return "which is volatile"
	case f.Volatility == "v":
		return "which is volatile; if the result depends on the arguments alone, declare it IMMUTABLE"
	case !f.IsBuiltIn():
		return "which is not IMMUTABLE, and so may read something that mqtd cannot follow"
	case f.takesTodaysOffset():
		return "which takes the zone's offset on the day that it runs"
	case translated.MatchString(f.Name) && f.Cause == "" && !f.takes("xid"), settingsOnly.MatchString(f.Name):
		return ""
	}
	return "which reads the catalogs, the connection or the clock in a way that mqtd cannot follow"
}

// takesTodaysOffset tells whether a call gives a zone to a time that has no date.
func (f Function) takesTodaysOffset() bool {
	return f.Name == "timetz_in" || f.Name == "timetz" && f.takes("time") || f.Name == "timezone" && f.takes("timetz")
}
