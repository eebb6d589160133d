package daemon

import (
	"log/slog"
	"maps"
	"sync"
	"time"

	"github.com/mqtd/mqtd/internal/pg"
)

// repeatAfter is how long a warning that still holds goes unrepeated.
const repeatAfter = time.Minute

// journal is the log. It keeps loops from repeating themselves, and is the database's pg.Reporter.
type journal struct {
	*slog.Logger
	mu   sync.Mutex
	said map[string]time.Time
}

func newJournal(log *slog.Logger) *journal {
	return &journal{Logger: log, said: map[string]time.Time{}}
}

// Step implements pg.Reporter.
func (j *journal) Step(what string) { j.Debug(what) }

// Notice implements pg.Reporter.
func (j *journal) Notice(text string) {
	if j.isNews(text) {
		j.Warn(text)
	}
}

// trouble logs an error that is likely to come again at once.
func (j *journal) trouble(what string, err error) {
	if message := pg.Message(err); j.isNews(what + message) {
		j.Warn(what, "error", message)
	}
}

func (j *journal) isNews(text string) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	maps.DeleteFunc(j.said, func(_ string, at time.Time) bool { return time.Since(at) > repeatAfter })
	_, known := j.said[text]
	if !known {
		j.said[text] = time.Now()
	}
	return !known
}
