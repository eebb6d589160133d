package planner

import (
	"fmt"
	"regexp"
	"strings"
)

// settingsOnly matches the built-in STABLE functions that depend on nothing but their arguments,
// the pinned settings and the clock. The others read the catalogs or describe the connection.
var settingsOnly = regexp.MustCompile(`^(` + strings.Join([]string{
	`date`, `time`, `interval`, `extract$`, `age$`, `overlaps$`, `make_timestamptz$`, `generate_series$`, `in_range$`,
	`now$`, `transaction_timestamp$`, `statement_timestamp$`, `current_setting$`,
	`to_(char|date|number|timestamp|json|jsonb|tsvector|tsquery)$`, `(plain|phrase|websearch_)to_tsquery$`, `ts_(headline|match)`,
	`json`, `row_to_json$`, `array_to_(json|string)$`, `concat`, `format$`, `quote_`, `anytextcat$`, `textanycat$`,
	`length$`, `convert`, `money$`, `numeric$`, `xml(_is_well_formed)?$`,
}, "|") + `)`)

// checkPure refuses a query whose result can change while its sources and the clock do not.
func checkPure(functions []Function) error {
	for _, f := range functions {
		name := f.Name
		if f.Schema != "pg_catalog" {
			name = f.Schema + "." + f.Name
		}
		switch {
		case f.Volatility == "v":
			return &Unsupported{Reason: fmt.Sprintf("it calls %s(), which is volatile; if the result depends on the arguments alone, declare it IMMUTABLE", name)}
		case f.Volatility == "s" && (f.Schema != "pg_catalog" || !settingsOnly.MatchString(f.Name)):
			return &Unsupported{Reason: fmt.Sprintf("it calls %s(), which is not IMMUTABLE or has a default that is not, and so may read something that mqtd cannot follow", name)}
		}
	}
	return nil
}
