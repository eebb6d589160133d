package schedule

import (
	"strings"
	"testing"
	"time"
)

func TestParseDuration(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"30s":               30 * time.Second,
		" 5 MINUTES ":       5 * time.Minute,
		"1h30m0s":           90 * time.Minute,
		"1 hour 30 minutes": 90 * time.Minute,
		"1.001s":            1001 * time.Millisecond,
		"2 weeks":           14 * day,
	} {
		if got, err := ParseDuration(text); err != nil || got != want {
			t.Errorf("%q: got %s, %v; want %s", text, got, err, want)
		}
	}
}

func TestParseDurationRefuses(t *testing.T) {
	for text, want := range map[string]string{
		"":                "not a duration",
		"soon":            "not a duration",
		"30":              "needs a unit",
		"1h30":            "needs a unit",
		"0s":              "at least",
		"-1s":             "negative",
		"3 fortnights":    "unknown unit",
		"1 month":         "no fixed length",
		"9999999999 days": "at most",
	} {
		if _, err := ParseDuration(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}
