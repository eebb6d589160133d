package schedule

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/robfig/cron/v3"
)

// cronLine leaves the matching to the library, but in UTC only: its handling of clock changes skips and repeats runs.
type cronLine struct{ spec *cron.SpecSchedule }

var (
	cronParser = cron.NewParser(cron.SecondOptional | cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow | cron.Descriptor)
	cronItem   = regexp.MustCompile(`^(?:[*?]|(\w+)(?:-(\w+))?)(?:/(\d+))?$`)
	cronFields = []struct {
		name   string
		values int
	}{{"second", 60}, {"minute", 60}, {"hour", 24}, {"day", 31}, {"month", 12}, {"weekday", 7}}
	weekdays = strings.Fields("sun mon tue wed thu fri sat")
)

// starBit is how the library notes that a field is a star.
const starBit = 1 << 63

func parseCron(text string) (cronLine, error) {
	fields := strings.Fields(text)
	switch {
	case len(fields) == 1 && strings.HasPrefix(text, "@"):
	case len(fields) == 5 || len(fields) == 6:
		if err := checkFields(fields); err != nil {
			return cronLine{}, err
		}
		fields[len(fields)-1] = sundayAsZero(fields[len(fields)-1])
	default:
		return cronLine{}, errors.New("not understood; " + examples)
	}
	parsed, err := cronParser.Parse(strings.Join(fields, " "))
	if err != nil {
		return cronLine{}, err
	}
	spec, ok := parsed.(*cron.SpecSchedule)
	if !ok {
		return cronLine{}, errors.New("not understood; " + examples)
	}
	spec.Location = time.UTC
	// In cron, a day must match both day fields if either starts with a star, and else one of them.
	// The library forgets the star when a step follows it.
	if len(fields) > 1 && (strings.HasPrefix(fields[len(fields)-3], "*") || strings.HasPrefix(fields[len(fields)-1], "*")) {
		spec.Dom |= starBit
	}
	line := cronLine{spec}
	if line.next(time.Unix(0, 0).UTC()).IsZero() {
		return cronLine{}, errors.New("it is never due: that month has no such day")
	}
	return line, nil
}

// checkFields refuses what the library would quietly read as something else, such as "*/90" or "*-5".
func checkFields(fields []string) error {
	kinds := cronFields[len(cronFields)-len(fields):]
	for i, field := range fields {
		for item := range strings.SplitSeq(field, ",") {
			match := cronItem.FindStringSubmatch(item)
			if match == nil {
				return fmt.Errorf("%q is not a valid %s field", field, kinds[i].name)
			}
			if step, _ := strconv.Atoi(match[3]); step > kinds[i].values { // no step reads as 0
				return fmt.Errorf(`the step in %q is longer than the %s field; use "every" for such a period`, field, kinds[i].name)
			}
		}
	}
	return nil
}

// sundayAsZero spells out the items that end on a Sunday ("7", "5-7", "sat-sun"), which the library rejects.
func sundayAsZero(field string) string {
	const sunday = 7
	var items []string
	for item := range strings.SplitSeq(field, ",") {
		match := cronItem.FindStringSubmatch(item)
		first, last, step := weekday(match[1]), weekday(match[2]), 1
		if match[2] == "" {
			last = first
		} else if match[2] == "sun" && first > 0 {
			last = sunday
		}
		if match[3] != "" {
			step, _ = strconv.Atoi(match[3]) // checkFields has seen it
		}
		if last != sunday || first < 0 || first > last || step == 0 {
			items = append(items, item)
			continue
		}
		for number := first; number <= last; number += step {
			items = append(items, strconv.Itoa(number%sunday))
		}
	}
	return strings.Join(items, ",")
}

// weekday returns -1 for what is neither a number nor a day's name.
func weekday(word string) int {
	if number, err := strconv.Atoi(word); err == nil {
		return number
	}
	return slices.Index(weekdays, word)
}

func (c cronLine) next(wall time.Time) time.Time {
	// The library looks five years ahead, and a leap day can take forty to fall on a weekday again.
	const longestWait, stride = 40, 4
	for years := 0; years <= longestWait; years += stride {
		if next := c.spec.Next(wall.AddDate(years, 0, 0)); !next.IsZero() {
			return next
		}
	}
	return time.Time{}
}

func (c cronLine) hourly() bool {
	const allHours = 1<<24 - 1
	return c.spec.Hour&allHours == allHours
}
