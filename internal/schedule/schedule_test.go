package schedule

import (
	"strings"
	"testing"
	"time"
)

// expectRuns follows a schedule from the first of the given UTC times through the others.
func expectRuns(t *testing.T, text string, times ...string) {
	t.Helper()
	s, err := Parse(text)
	if err != nil {
		t.Error(err)
		return
	}
	const layout = "2006-01-02 15:04:05.999"
	at, err := time.Parse(layout, times[0])
	if err != nil {
		t.Fatal(err)
	}
	at = at.In(time.FixedZone("the caller's zone must not matter", 5*3600+1800))
	for _, want := range times[1:] {
		at = s.Next(at)
		if got := at.UTC().Format(layout); got != want {
			t.Errorf("%s: got %s, want %s", text, got, want)
			return
		}
	}
}

func TestNext(t *testing.T) {
	const thursday = "2026-01-01 10:02:03.2"
	for text, want := range map[string][]string{
		"*/5 * * * *":                     {"2026-01-01 10:05:00", "2026-01-01 10:10:00"},
		"*/20 * * * * *":                  {"2026-01-01 10:02:20", "2026-01-01 10:02:40"},
		" @HOURLY\t":                      {"2026-01-01 11:00:00"},
		"0 0 * * 7":                       {"2026-01-04 00:00:00", "2026-01-11 00:00:00"},
		"0 0 * * 6-7":                     {"2026-01-03 00:00:00", "2026-01-04 00:00:00", "2026-01-10 00:00:00"},
		"0 0 * * SAT-Sun":                 {"2026-01-03 00:00:00", "2026-01-04 00:00:00", "2026-01-10 00:00:00"},
		"0 0 * * 2-7/2":                   {"2026-01-03 00:00:00", "2026-01-06 00:00:00"},
		"0 0 29 2 *":                      {"2028-02-29 00:00:00"},
		"cron_tz=america/new_york @daily": {"2026-01-02 05:00:00"},
		"TZ=us/eastern @daily":            {"2026-01-02 05:00:00"},
		"every 500ms":                     {"2026-01-01 10:02:03.5", "2026-01-01 10:02:04"},
		"@every 100ms":                    {"2026-01-01 10:02:03.3"},
		"every hour":                      {"2026-01-01 11:00:00"},
		"EVERY 1 DAY OFFSET 2 HOURS":      {"2026-01-02 02:00:00", "2026-01-03 02:00:00"},
		"every 1 day offset 11 hours":     {"2026-01-01 11:00:00"},
		"every 1 week":                    {"2026-01-05 00:00:00"},
		"every 3 months offset 5 days 2h": {"2026-01-06 02:00:00", "2026-04-06 02:00:00"},
		"After 10 Minutes":                {"2026-01-01 10:12:03.2"},
	} {
		expectRuns(t, text, append([]string{thursday}, want...)...)
	}
	expectRuns(t, "0 0 29 2 *", "2096-03-01 00:00:00", "2104-02-29 00:00:00")
}

func TestDayFieldThatStartsWithAStarMustMatchToo(t *testing.T) {
	const start = "2026-01-01 10:00:00"
	expectRuns(t, "0 0 */2 * 1", start, "2026-01-05 00:00:00", "2026-01-19 00:00:00", "2026-02-09 00:00:00")
	expectRuns(t, "0 0 0 13 * */5", start, "2026-02-13 00:00:00", "2026-03-13 00:00:00", "2026-09-13 00:00:00")
	expectRuns(t, "0 0 29 2 */7", "2088-03-01 00:00:00", "2128-02-29 00:00:00")
	// Without the star, either field will do.
	expectRuns(t, "0 0 1-31/2 * 1", "2026-01-09 10:00:00", "2026-01-11 00:00:00", "2026-01-12 00:00:00")
}

func TestClockChanges(t *testing.T) {
	const newYork = "CRON_TZ=America/New_York "
	// At 07:00 UTC on 8 March, 02:00 becomes 03:00.
	for _, text := range []string{"30 2 * * *", "every 1 day offset 2h30m"} {
		expectRuns(t, newYork+text, "2026-03-07 07:30:00", "2026-03-08 07:00:00", "2026-03-09 06:30:00")
	}
	expectRuns(t, newYork+"0 2,3 * * *", "2026-03-08 06:00:00", "2026-03-08 07:00:00", "2026-03-09 06:00:00")
	expectRuns(t, newYork+"30 * * * *", "2026-03-08 06:30:00", "2026-03-08 07:30:00")

	// At 06:00 UTC on 1 November, 02:00 becomes 01:00.
	for _, text := range []string{"30 1 * * *", "every 1 day offset 90 minutes"} {
		expectRuns(t, newYork+text, "2026-10-31 05:30:00", "2026-11-01 05:30:00", "2026-11-02 06:30:00")
		expectRuns(t, newYork+text, "2026-11-01 06:10:00", "2026-11-02 06:30:00")
	}
	for _, text := range []string{"*/30 * * * *", "every 30m"} {
		expectRuns(t, newYork+text, "2026-11-01 05:30:00", "2026-11-01 06:00:00", "2026-11-01 06:30:00", "2026-11-01 07:00:00")
	}
}

func TestDailyJobRunsOnceADay(t *testing.T) {
	// Santiago changes at midnight, Lord Howe by half an hour. 2040 is a leap year beyond the listed changes.
	for _, zone := range []string{"Europe/Berlin", "America/Santiago", "Australia/Lord_Howe"} {
		for _, clock := range []string{"0 0", "45 1", "15 2", "30 23"} {
			s, err := Parse("CRON_TZ=" + zone + " " + clock + " * * *")
			if err != nil {
				t.Fatal(err)
			}
			at := s.Next(time.Date(2040, 1, 1, 0, 0, 0, 0, s.zone))
			for range 800 {
				next := s.Next(at)
				if want := wallClock(at).Truncate(day).Add(day); !wallClock(next).Truncate(day).Equal(want) {
					t.Fatalf("%s: %s is followed by %s", s, at, next)
				}
				at = next
			}
		}
	}
}

func TestOnlyAfterCountsFromTheEnd(t *testing.T) {
	for text, want := range map[string]bool{"after 1s": true, "every 1s": false, "@daily": false} {
		if s, err := Parse(text); err != nil || s.FromEnd() != want || s.String() != text {
			t.Errorf("%s: got %+v, %v", text, s, err)
		}
	}
}

func TestParseRefuses(t *testing.T) {
	for text, want := range map[string]string{
		"":                          "does not say when",
		"CRON_TZ=UTC":               "does not say when",
		"CRON_TZ= @daily":           "unknown time zone",
		"CRON_TZ=Local @daily":      "unknown time zone",
		"CRON_TZ=Mars/Base @daily":  "unknown time zone",
		"TZ=UTC TZ=UTC":             "not understood",
		"30":                        "not understood",
		"* * * *":                   "not understood",
		"@reboot":                   "unrecognized",
		"0 0 30 2 *":                "never due",
		"60 * * * *":                "above maximum",
		"0 0 * * 8":                 "above maximum",
		"0 0 * * 1-7/0":             "1-7/0",
		"*/90 * * * *":              "longer than the minute field",
		", * * * * *":               "not a valid second field",
		"every":                     "not a duration",
		"every 30":                  "needs a unit",
		"every 0s":                  "at least 1ms",
		"@every -5m":                "negative",
		"every 1 month 2 days":      "cannot mix",
		"every 1.5 months":          "whole",
		"every 1 hour offset":       "not a duration",
		"every 1 hour offset 60m":   "shorter than the period",
		"every year offset 1 month": "cannot count months",
		"after 1 hour offset 5m":    "not a duration",
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func FuzzAcceptedScheduleMovesForward(f *testing.F) {
	for _, seed := range []string{"*/5 1-3 * jan 5-7/2", "TZ=Asia/Gaza every 2 months offset 1.5d", "after 1h30m"} {
		f.Add(seed, uint32(1_800_000_000))
	}
	f.Fuzz(func(t *testing.T, text string, seconds uint32) {
		now := time.Unix(int64(seconds), 0)
		if s, err := Parse(text); err == nil && !s.Next(now).After(now) {
			t.Errorf("%q: %s is followed by %s", text, now, s.Next(now))
		}
	})
}
