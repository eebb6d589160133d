// Package schedule reads schedules and says when each is next due.
//
//	*/5 * * * *                     cron, with an optional first field of seconds
//	@hourly
//	every 500ms                     on the clock's grid, whenever the daemon started
//	every 1 day offset 2 hours      at 02:00; weeks start on Monday, months on the 1st
//	after 10 minutes                counted from the end of the last refresh
//	lag 2s                          what --lag 2s is stored as
//	CRON_TZ=Europe/Oslo 30 2 * * *  any form may name a zone; the default is UTC
//
// When clocks change, a schedule that is due in every hour keeps its pace. Any other is due
// once for each time of day: at the jump if the clock skips that time, and only the first
// time round if the clock repeats it.
package schedule

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

// Schedule is a checked schedule. Only Parse makes a usable one.
type Schedule struct {
	text    string
	zone    *time.Location
	pattern pattern       // nil for "after" and "lag"
	delay   time.Duration // only for "after"
	lag     time.Duration // only for "lag"
}

// Parse reads a schedule, ignoring letter case. It refuses one that would never be due.
func Parse(text string) (Schedule, error) {
	words := strings.Fields(text)
	s := Schedule{text: strings.Join(words, " "), zone: time.UTC}
	if err := s.parse(words); err != nil {
		return Schedule{}, fmt.Errorf("schedule %q: %w", s.text, err)
	}
	return s, nil
}

func (s *Schedule) parse(words []string) (err error) {
	if len(words) > 0 {
		key, name, _ := strings.Cut(words[0], "=")
		if strings.EqualFold(key, "CRON_TZ") || strings.EqualFold(key, "TZ") {
			if s.zone, err = loadZone(name); err != nil {
				return err
			}
			words = words[1:]
		}
	}
	if len(words) == 0 {
		return errors.New("it does not say when; " + examples)
	}
	text := strings.ToLower(strings.Join(words, " "))
	switch first, rest, _ := strings.Cut(text, " "); first {
	case "every", "@every":
		s.pattern, err = parseEvery(rest)
	case "after":
		s.delay, err = ParseDuration(rest)
	case "lag":
		s.lag, err = parseLag(rest)
	default:
		s.pattern, err = parseCron(text)
	}
	return err
}

const examples = `write "every 5s", "after 10 minutes", or a cron line such as "*/5 * * * *"`

// Next returns the first time later than t at which the schedule is due, in t's location.
// If FromEnd is true, t must be the end of the last refresh, and for a lag its start.
func (s Schedule) Next(t time.Time) time.Time {
	if s.lag > 0 {
		// The refresh has the other half. One that takes longer could not meet the lag, whenever it began.
		return t.Add(s.lag / 2)
	}
	if s.FromEnd() {
		return t.Add(s.delay)
	}
	return nextInZone(s.pattern, t.In(s.zone)).In(t.Location())
}

// FromEnd reports whether the schedule counts from the last refresh's end, not by the clock.
func (s Schedule) FromEnd() bool { return s.delay > 0 }

// String is the schedule as written, with single spaces.
func (s Schedule) String() string { return s.text }
