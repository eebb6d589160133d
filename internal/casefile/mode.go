package casefile

import (
	"errors"
	"fmt"
	"slices"
)

// Mode is a way to maintain a case's tables.
type Mode string

// The modes that a case may name.
const (
	Deferred  Mode = "deferred"
	Immediate Mode = "immediate"
	Commit    Mode = "commit"
	Realtime  Mode = "realtime"
)

// Logical is deferred, with changes taken from the WAL. It suits every case, and none names it.
const Logical Mode = "logical"

// Deferred tells whether a table in this mode holds still until it is refreshed.
func (m Mode) Deferred() bool { return m == Deferred || m == Logical }

// AllModes are those of a case that names none.
var AllModes = []Mode{Deferred, Immediate, Commit, Realtime}

// Flags are the options of "mqtd create table" that select the mode.
func (m Mode) Flags() []string {
	switch m {
	case Immediate, Commit:
		return []string{"--refresh", string(m)}
	case Realtime:
		return []string{"--realtime"}
	case Logical:
		return []string{"--capture", "logical"}
	default:
		return nil
	}
}

func parseModes(words []string) ([]Mode, error) {
	if len(words) == 0 {
		return nil, errors.New("@modes names no mode")
	}
	var modes []Mode
	for _, word := range words {
		if !slices.Contains(AllModes, Mode(word)) {
			return nil, fmt.Errorf("unknown mode %q", word)
		}
		modes = append(modes, Mode(word))
	}
	return modes, nil
}
