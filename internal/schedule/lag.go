package schedule

import (
	"errors"
	"fmt"
	"regexp"
	"time"
)

// shortestLag leaves time for a daemon to notice a due time, and to refresh.
const shortestLag = 100 * time.Millisecond

// plainLag is a duration that PostgreSQL reads as an interval too, as the view mqtd.tables must.
var plainLag = regexp.MustCompile(`^(\d{1,6}h)?(\d{1,6}m)?(\d{1,9}(\.\d{1,9})?s)?$|^\d{1,6}(\.\d{1,6})?ms$`)

// ForLag returns the schedule that keeps a table within a target lag such as "2s" or "5 minutes".
func ForLag(text string) (string, error) {
	lag, err := ParseDuration(text)
	if err == nil {
		_, err = parseLag(lag.String())
	}
	return "lag " + lag.String(), err
}

func parseLag(text string) (time.Duration, error) {
	if text == "" || !plainLag.MatchString(text) {
		return 0, errors.New("give a target lag as the option lag, such as --lag 2s")
	}
	lag, err := ParseDuration(text)
	if err == nil && lag < shortestLag {
		err = fmt.Errorf("a lag must be at least %s; for none at all, use --realtime or --refresh commit", shortestLag)
	}
	return lag, err
}

// LagOf returns the target lag that a schedule stands for, or 0.
func LagOf(text string) time.Duration {
	s, _ := Parse(text) // What is no schedule has no lag.
	return s.lag
}

// Lag is the target lag, or 0 for a schedule of another kind.
func (s Schedule) Lag() time.Duration { return s.lag }
