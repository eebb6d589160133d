package parse

import (
	"regexp"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/mqtd/mqtd/planner/internal/rel"
)

// Where the query does not show the cast of a text to a time, refuseMovingTimes cannot guard it.
// There the guard goes on the value that holds the text.

var (
	// documents matches the types that built-in functions take apart, and withoutTexts some that hold no text.
	documents    = regexp.MustCompile(`^(jsonb?|xml)$`)
	withoutTexts = regexp.MustCompile(`^_?(int[248]|numeric|float[48]|bool|date|time\w*|interval|uuid|bytea)$`)
	fillsRecord  = regexp.MustCompile(`^jsonb?_(populate|to)_record`)
)

// guardArguments guards those of a call that may cast their texts to times.
func (t *translator) guardArguments(call *pg.FuncCall, arguments []*rel.Expr) {
	schemaName, name := qualified(call.Funcname)
	if schemaName == "" && fillsRecord.MatchString(name) {
		t.guardDocuments(arguments)
	} else if schemaName != "" && t.isRepeated && t.catalog.ParsesTime(schemaName, name) {
		t.guard(arguments, func(base string) bool { return !withoutTexts.MatchString(base) })
	}
}

// guardDocuments guards the operands of a construct that turns parts of a document into typed values.
func (t *translator) guardDocuments(operands []*rel.Expr) {
	if t.isRepeated && t.catalog.ParsesTime("", "") {
		t.guard(operands, documents.MatchString)
	}
}

// guardCast guards a cast of an array of texts to one of times, and of a text to a user's type, which may be made of times.
func (t *translator) guardCast(cast *pg.TypeCast, operands []*rel.Expr) {
	schemaName, _ := qualified(cast.TypeName.Names)
	if t.isRepeated && len(rel.Uses(operands...)) > 0 && (schemaName != "" || makesTime(cast)) && t.catalog.ParsesTime("", "") {
		t.guard(operands, func(base string) bool {
			element, isArray := strings.CutPrefix(base, "_")
			return (isArray || schemaName != "") && slices.Contains([]string{"text", "varchar", "bpchar"}, element)
		})
	}
}

func (t *translator) guard(values []*rel.Expr, mayHoldTimes func(base string) bool) {
	for i, value := range values {
		if mayHoldTimes(t.typeOf(value).Base) {
			values[i] = rel.Format("mqtd_internal.fixed_times(?)", value)
		}
	}
}
