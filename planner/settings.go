package planner

import (
	"bytes"
	"slices"
	"strings"

	"github.com/mqtd/mqtd/planner/internal/parse"
)

// These match built-in functions by the settings that they read. Labels are no guide: the server calls
// age, timezone and quote_ident IMMUTABLE, though each reads a setting.
var (
	readsLocale       = anyOf(`to_(char|date|number|timestamp)`)
	readsSearchConfig = anyOf(`(jsonb?_)?to_tsvector`, `(plain|phrase|websearch_)?to_tsquery`, `ts_headline`, `ts_match_t[tq]`)
	readsQuoting      = anyOf(`quote_ident`, `format`)
	parsesTime        = anyOf(`(date|time|timetz|timestamp|timestamptz)_in`)
	// takesZoneName matches those whose last text argument, past any unit, is a zone.
	takesZoneName = anyOf(`timezone`, `make_timestamptz`, `date_(trunc|add|subtract)`, `generate_series`)
	// splitsMoment matches those that take a timestamptz apart into its local date and time.
	splitsMoment = anyOf(`date`, `time`, `timetz`, `timestamp`, `timezone`, `to_char`, `age`, `date_(part|trunc)`, `extract`, `timestamptz_out`,
		`(date|timestamp|timestamptz)_(eq|ne|lt|le|gt|ge|cmp)_(date|timestamp|timestamptz)`)
	addsInterval = anyOf(`timestamptz_(pl|mi)_interval`, `interval_pl_timestamptz`, `date_(add|subtract)`, `generate_series`, `overlaps`, `in_range`)
	// alwaysZoned matches those that build a moment from local fields, print one, or run a query of their own.
	alwaysZoned = anyOf(`timestamptz_in`, `timetz_in`, `make_timestamptz`, `jsonb_path_\w+_tz`, `timeofday`,
		`\w+_to_xml\w*`, `ts_stat`, `pg_timezone_\w+`, `pg_show_all_settings`)
)

// Thresholds are the settings of pg_trgm's operators, with their defaults.
var Thresholds = map[string]string{
	"pg_trgm.similarity_threshold": "0.3", "pg_trgm.word_similarity_threshold": "0.6", "pg_trgm.strict_word_similarity_threshold": "0.5",
}

// Threshold names the one of those that a call reads, if any.
func (f Function) Threshold() string {
	measure, isOperator := strings.CutSuffix(strings.Replace(f.Name, "_commutator", "", 1), "_op")
	if name := f.Extension + "." + measure + "_threshold"; isOperator && f.Compiled && Thresholds[name] != "" {
		return name
	}
	return ""
}

// Reads tells whether a query's result can depend on a setting. The answer is yes for one that it has no rule for.
func (r Request) Reads(setting string) bool {
	switch {
	case Thresholds[setting] != "":
		return slices.ContainsFunc(r.Functions, func(f Function) bool { return f.Threshold() == setting })
	case setting == "lc_monetary" && slices.Contains(r.Types, "money"), strings.HasPrefix(setting, "xml") && slices.Contains(r.Types, "xml"):
		return true // The plan's own SQL spells their constants, and tells rows apart by their text.
	case Function{Schema: "pg_catalog"}.reads(setting):
		return true
	}
	return slices.ContainsFunc(r.Functions, func(f Function) bool { return f.reads(setting) })
}

func (f Function) reads(setting string) bool {
	if !f.IsBuiltIn() {
		// A body may be replaced by one that reads anything.
		return setting != "timezone_abbreviations" || !f.Compiled || f.ReadsTimeZone()
	}
	if f.Name == "current_setting" && f.namesSetting(setting) || f.Name != "" && f.Impurity() != "" {
		return true
	}
	switch setting {
	case "search_path", "transform_null_equals":
		return false // The server prints every name with its schema, and every NULL with its type.
	case "lc_monetary", "lc_numeric", "lc_time":
		return readsLocale.MatchString(f.Name)
	case "xmlbinary", "xmloption":
		return strings.HasPrefix(f.Name, "xml")
	case "default_text_search_config":
		return readsSearchConfig.MatchString(f.Name) && !f.takes("regconfig")
	case "quote_all_identifiers":
		return readsQuoting.MatchString(f.Name)
	case "timezone_abbreviations":
		return parsesTime.MatchString(f.Name) || f.readsAbbreviations()
	}
	return true
}

func (f Function) namesSetting(setting string) bool {
	name := f.Arguments[0].Constant
	return name == nil || strings.EqualFold(string(name), setting)
}

// zoneName returns the argument that names a zone, if the function has one.
func (f Function) zoneName() (Argument, bool) {
	arguments := f.Arguments
	if f.Name == "date_trunc" {
		arguments = arguments[1:]
	}
	i := slices.IndexFunc(arguments, func(a Argument) bool { return a.Type == "text" || f.Name == "timezone" && a.Type == "interval" })
	if i < 0 || !takesZoneName.MatchString(f.Name) {
		return Argument{}, false
	}
	return arguments[i], true
}

// readsAbbreviations tells whether a call may take a word such as IST for a zone.
func (f Function) readsAbbreviations() bool {
	if zone, named := f.zoneName(); named {
		name := strings.ToUpper(string(zone.Constant))
		return zone.Type == "text" && !strings.Contains(name, "/") && name != "UTC" && name != "GMT"
	}
	if f.Name == "to_timestamp" && f.takes("text") || strings.HasPrefix(f.Name, "jsonb_path_") {
		template := f.Arguments[1].Constant
		return template == nil || bytes.Contains(bytes.ToUpper(template), []byte("TZ"))
	}
	return false
}

// ParsesTime tells whether a call reads a time from a text, which may be a word such as 'now'.
func (f Function) ParsesTime() bool { return f.IsBuiltIn() && parsesTime.MatchString(f.Name) }

// ReadsTimeZone tells whether a call may give another result in another time zone.
func (f Function) ReadsTimeZone() bool {
	if !f.IsBuiltIn() {
		return !f.Proven && (!f.Compiled || f.takes("timestamptz") || f.Volatility != "i" && f.Extension != "unaccent" && f.Extension != "pg_trgm")
	}
	if _, named := f.zoneName(); named || f.readsAbbreviations() {
		return f.readsAbbreviations() // From 18 on, the abbreviations of the connection's zone come first.
	}
	switch {
	case alwaysZoned.MatchString(f.Name), f.takesTodaysOffset():
		return true
	case f.Name == "current_setting":
		return f.namesSetting("TimeZone")
	case f.Name == "to_timestamp":
		return f.takes("text")
	case f.Name == "timestamptz":
		return !f.takes("timestamptz") && !f.takes("timetz")
	case f.Name == "age" && len(f.Arguments) == 1, f.Name == "timezone":
		return !f.takes("xid")
	case parsesTime.MatchString(f.Name):
		return parse.MovingTime.Match(f.Arguments[0].Constant)
	case !f.takes("timestamptz"):
		return false
	case f.Name == "extract" || f.Name == "date_part":
		return !strings.EqualFold(string(f.Arguments[0].Constant), "epoch")
	case addsInterval.MatchString(f.Name):
		return slices.ContainsFunc(f.Arguments, mayHoldDays)
	}
	return splitsMoment.MatchString(f.Name)
}

// mayHoldDays tells whether an argument may be an interval of days or months, whose length depends on the zone.
// An interval is eight bytes of microseconds, and then those.
func mayHoldDays(a Argument) bool {
	return a.Type == "interval" && (len(a.Constant) != 16 || !bytes.Equal(a.Constant[8:], make([]byte, 8)))
}
