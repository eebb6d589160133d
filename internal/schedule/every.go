package schedule

import (
	"errors"
	"strings"
	"time"
)

// every is a grid of equal periods, shifted by an offset.
type every struct {
	period span
	offset time.Duration
}

func parseEvery(text string) (e every, err error) {
	periodText, offsetText, hasOffset := strings.Cut(text, " offset")
	if _, err := unitSize(periodText); err == nil {
		periodText = "1 " + periodText // "every hour"
	}
	if e.period, err = parseSpan(periodText); err != nil {
		return every{}, err
	}
	if e.period.months > 0 && e.period.fixed > 0 {
		return every{}, errors.New("a period cannot mix months with shorter units")
	}
	shortestPeriod := e.period.fixed + time.Duration(e.period.months)*28*day
	if shortestPeriod < shortest {
		return every{}, errTooShort
	}
	if !hasOffset {
		return e, nil
	}
	shift, err := parseSpan(offsetText)
	switch {
	case err != nil:
		return every{}, err
	case shift.months > 0:
		return every{}, errors.New("an offset cannot count months; use days, or a cron line")
	case shift.fixed >= shortestPeriod:
		return every{}, errors.New("the offset must be shorter than the period")
	}
	e.offset = shift.fixed
	return e, nil
}

func (e every) next(wall time.Time) time.Time {
	wall = wall.Add(-e.offset)
	if e.period.months == 0 {
		// Truncate counts from Go's zero time, which is midnight on a Monday.
		return wall.Truncate(e.period.fixed).Add(e.period.fixed + e.offset)
	}
	month := wall.Year()*12 + int(wall.Month()-time.January)
	month += e.period.months - month%e.period.months
	return time.Date(0, time.January+time.Month(month), 1, 0, 0, 0, 0, time.UTC).Add(e.offset)
}

func (e every) hourly() bool { return e.period.months == 0 && e.period.fixed <= time.Hour }
