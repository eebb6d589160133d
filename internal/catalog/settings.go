package catalog

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgerrcode"

	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner"
)

// Settings are those under which a query is evaluated, whoever writes or refreshes.
type Settings map[string]string

// WorkMemory is the work_mem of a recompute, whose comparisons of whole rows spill to disk under the default.
const WorkMemory = "64MB"

// SafePath lets no user's object stand in for a built-in one.
const SafePath = "pg_catalog, pg_temp"

// CurrentSettings reads the connection's settings, with another time zone if one is given.
func CurrentSettings(ctx context.Context, db *pg.DB, timezone string) (Settings, error) {
	var settings Settings
	err := db.QueryRow(ctx, `
		SELECT pg_catalog.jsonb_object_agg(name, pg_catalog.current_setting(name)) || pg_catalog.jsonb_build_object(
		  'TimeZone', pg_catalog.set_config('TimeZone', coalesce(nullif($2, ''), pg_catalog.current_setting('TimeZone')), true),
		  'search_path', (SELECT pg_catalog.concat_ws(', ', 'pg_catalog', pg_catalog.string_agg(pg_catalog.quote_ident(schema), ', '), 'pg_temp')
		                  FROM pg_catalog.unnest(pg_catalog.current_schemas(false)) AS schema WHERE schema !~ '^pg_'))
		  || (SELECT pg_catalog.jsonb_object_agg(key, coalesce(nullif(pg_catalog.current_setting(key, true), ''), value))
		      FROM pg_catalog.jsonb_each_text($3::pg_catalog.jsonb))
		FROM pg_catalog.unnest($1::text[]) AS name`, planner.PinnedSettings(), timezone, asJSON(Settings(planner.Thresholds))).Scan(&settings)
	if pg.Code(err) == pgerrcode.InvalidParameterValue {
		return nil, fmt.Errorf("the server knows no time zone %q; pg_timezone_names lists those that it does", timezone)
	} else if err != nil {
		return nil, err
	}
	// Rows are told apart by their text, so floats must print in full.
	settings["extra_float_digits"], settings["DateStyle"] = "1", db.DateStyle
	settings["standard_conforming_strings"], settings["array_nulls"], settings["row_security"] = "on", "on", "off"
	// Any other limit has a GIN index return a random part of its matches.
	settings["gin_fuzzy_search_limit"] = "0"
	return settings, nil
}

// Completed returns the settings with the connection's value for each that an older release did not store.
func (s Settings) Completed(ctx context.Context, q pg.Querier) (Settings, error) {
	completed := Settings{}
	err := q.QueryRow(ctx, "SELECT pg_catalog.jsonb_object_agg(name, pg_catalog.current_setting(name)) FROM pg_catalog.unnest($1::text[]) AS name",
		planner.PinnedSettings()).Scan(&completed)
	completed["gin_fuzzy_search_limit"] = "0"
	maps.Copy(completed, s)
	return completed, err
}

// With returns the settings with one changed.
func (s Settings) With(name, value string) Settings {
	changed := maps.Clone(s)
	changed[name] = value
	return changed
}

// For returns the settings that a query can depend on. Each one that a function pins adds to the cost of
// a write: a locale is switched, and timezone_abbreviations reads a file.
func (s Settings) For(request planner.Request) Settings {
	needed := maps.Clone(Settings(planner.Thresholds))
	maps.Copy(needed, s)
	maps.DeleteFunc(needed, func(name, _ string) bool { return !request.Reads(name) })
	// Only a user's function can count on the search_path that the table was created under.
	if !request.Reads("search_path") {
		needed["search_path"] = SafePath
	}
	return needed
}

// OfServer leaves out the settings of extensions, which can be pinned only for a query that uses them.
func (s Settings) OfServer() Settings {
	own := maps.Clone(s)
	maps.DeleteFunc(own, func(name, _ string) bool { return strings.Contains(name, ".") })
	return own
}

func (s Settings) each(verb, separator string) string {
	var all []string
	for _, name := range slices.Sorted(maps.Keys(s)) {
		value := sqltext.Literal(s[name])
		if name == "search_path" {
			value = s[name] // The server quoted each schema.
		}
		all = append(all, verb+" "+name+" = "+value)
	}
	return strings.Join(all, separator)
}

// JSON encodes the settings for use as a query's argument.
func (s Settings) JSON() string { return asJSON(s) }

// Clauses pins the settings on a function.
func (s Settings) Clauses() string { return s.each("SET", "\n") }

// Statements sets them until the transaction ends.
func (s Settings) Statements() string { return s.each("SET LOCAL", ";\n") }

// ForMerging adds what helps the server plan a merge: steps are mostly index lookups into tables
// that are in use and so in memory, a join to a change should be ordered as one whole, and trying to
// rule out the arms of a union takes longer than reading them.
func (s Settings) ForMerging() Settings {
	merging := maps.Clone(s)
	maps.Copy(merging, Settings{
		"random_page_cost": "1.1", "cpu_tuple_cost": "0.03", "join_collapse_limit": "11", "from_collapse_limit": "11",
		"constraint_exclusion": "off", "work_mem": planner.WorkMemory,
	})
	return merging
}
