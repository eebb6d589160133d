package schedule

import (
	"fmt"
	"regexp"
	"strings"
	"time"
	_ "time/tzdata" // a small container image has no zone files
)

// A pattern is a set of wall-clock readings. They are held as times in UTC, where no clock ever changes.
type pattern interface {
	next(wall time.Time) time.Time
	// hourly reports whether every hour of a matching day has a match.
	hourly() bool
}

// nextInZone finds the instant of the next match, walking the stretches in which t's zone keeps one offset.
func nextInZone(p pattern, t time.Time) time.Time {
	wall := wallClock(t)
	if start, _ := t.ZoneBounds(); !p.hourly() && !start.IsZero() {
		// After the clock was set back, the readings up to the change have had their turn.
		if reached := wallClock(start.Add(-time.Nanosecond)); reached.After(wall) {
			wall = reached
		}
	}
	for {
		due := p.next(wall).Add(-offset(t))
		if due.Before(t) {
			return t // the clock jumped over the match
		}
		_, end := t.ZoneBounds()
		if !end.IsZero() && !end.After(t) {
			end = t.Add(day) // ZoneBounds ends a leap year one day early
		}
		if end.IsZero() || due.Before(end) {
			return due
		}
		t = end
		if p.hourly() {
			wall = wallClock(t).Add(-time.Nanosecond)
		}
	}
}

func offset(t time.Time) time.Duration {
	_, seconds := t.Zone()
	return time.Duration(seconds) * time.Second
}

func wallClock(t time.Time) time.Time { return t.UTC().Add(offset(t)) }

var (
	zoneWord = regexp.MustCompile(`[a-z]+`)
	// oddWords are the words of zone names that are not simply capitalized.
	oddWords = strings.Fields("US UTC UCT GMT GB NZ PRC ROC ROK SU ACT NSW LHI IN au es of " +
		"McMurdo DumontDUrville ComodRivadavia DeNoronha BajaNorte BajaSur EasterIsland")
)

func loadZone(name string) (*time.Location, error) {
	// Go reads "" as UTC and "Local" as this host's zone, on which two daemons may disagree.
	if name != "" && !strings.EqualFold(name, "Local") {
		capitalized := zoneWord.ReplaceAllStringFunc(strings.ToLower(name), capitalize)
		for _, spelling := range []string{name, capitalized, strings.ToUpper(name)} {
			if zone, err := time.LoadLocation(spelling); err == nil {
				return zone, nil
			}
		}
	}
	return nil, fmt.Errorf("unknown time zone %q; write a name such as Europe/Oslo", name)
}

func capitalize(word string) string {
	for _, odd := range oddWords {
		if strings.EqualFold(word, odd) {
			return odd
		}
	}
	return strings.ToUpper(word[:1]) + word[1:]
}
