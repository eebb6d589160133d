package schedule

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const (
	day  = 24 * time.Hour
	week = 7 * day
	// shortest is the resolution of PostgreSQL's timeouts.
	shortest = time.Millisecond
	// maxYears keeps sums of durations far from overflow.
	maxYears = 100
)

// span is a length of time. Months are kept apart because they vary.
type span struct {
	months int
	fixed  time.Duration
}

var units = []struct {
	names string
	size  span
}{
	{"ms msec msecs millisecond milliseconds", span{fixed: time.Millisecond}},
	{"s sec secs second seconds", span{fixed: time.Second}},
	{"m min mins minute minutes", span{fixed: time.Minute}},
	{"h hr hrs hour hours", span{fixed: time.Hour}},
	{"d day days", span{fixed: day}},
	{"w week weeks", span{fixed: week}},
	{"month months", span{months: 1}},
	{"year years", span{months: 12}},
}

var (
	term        = regexp.MustCompile(`^(\d+(?:\.\d+)?|\.\d+)\s*([a-z]*)\s*`)
	errTooShort = fmt.Errorf("a duration must be at least %s", shortest)
	errTooLong  = fmt.Errorf("a duration must be at most %d years", maxYears)
)

// ParseDuration reads a positive duration such as "30s", "5 minutes" or "1h30m". A bare number is an error.
func ParseDuration(text string) (time.Duration, error) {
	length, err := parseSpan(text)
	switch {
	case err != nil:
		return 0, err
	case length.months > 0:
		return 0, errors.New("months and years have no fixed length; use days")
	case length.fixed < shortest:
		return 0, errTooShort
	}
	return length.fixed, nil
}

func parseSpan(text string) (span, error) {
	rest := strings.ToLower(strings.TrimSpace(text))
	if strings.HasPrefix(rest, "-") {
		return span{}, errors.New("a duration cannot be negative")
	}
	var months, nanoseconds float64
	for more := true; more; more = rest != "" {
		match := term.FindStringSubmatch(rest)
		if match == nil {
			return span{}, fmt.Errorf(`%q is not a duration such as "30s" or "5 minutes"`, text)
		}
		rest = rest[len(match[0]):]
		if match[2] == "" {
			return span{}, fmt.Errorf(`%s needs a unit, as in "%[1]ss" or "%[1]s minutes"`, match[1])
		}
		size, err := unitSize(match[2])
		if err != nil {
			return span{}, err
		}
		count, err := strconv.ParseFloat(match[1], 64)
		if err != nil {
			return span{}, errTooLong
		}
		months += count * float64(size.months)
		nanoseconds += count * float64(size.fixed)
	}
	if months > maxYears*12 || nanoseconds > float64(maxYears*366*day) {
		return span{}, errTooLong
	}
	if months != math.Trunc(months) {
		return span{}, errors.New("months must be whole")
	}
	return span{months: int(months), fixed: time.Duration(math.Round(nanoseconds))}, nil
}

func unitSize(name string) (span, error) {
	for _, unit := range units {
		for known := range strings.FieldsSeq(unit.names) {
			if name == known {
				return unit.size, nil
			}
		}
	}
	return span{}, fmt.Errorf("unknown unit %q; use ms, seconds, minutes, hours, days or weeks", name)
}
