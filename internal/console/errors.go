package console

import (
	"regexp"
	"strings"

	"github.com/mqtd/mqtd/internal/catalog"
)

// headline leaves out an error's detail, in which the server quotes whole rows.
func headline(message string) string {
	first, _, _ := strings.Cut(message, "\n")
	return first
}

// commonError matches the start of the server's common messages, as far as that quotes no value.
var commonError = regexp.MustCompile(`\b(division by zero|invalid input (syntax for type|value for enum)|out of range|numeric field overflow|value too long|` +
	`violates (unique|check|not-null|foreign key|exclusion) constraint|more than one row returned by a subquery|does not exist|permission denied|` +
	`canceling statement due to (statement timeout|lock timeout|user request)|deadlock detected|could not serialize access|out of memory|No space left on device)`)

// wording words errors for those who can open the page. Without a token that is anyone on the machine, and an error may quote a value.
type wording struct{ quotesValues bool }

func (w wording) error(message string) string {
	message = headline(message)
	kind := commonError.FindString(message)
	switch {
	case w.quotesValues || kind == message:
		return message
	case kind == "":
		kind = "an error"
	}
	return kind + " … (the command line shows the whole text)"
}

// reason words why a refresh recomputed, which an error may follow.
func (w wording) reason(text string) string {
	reason, cause, found := strings.Cut(headline(text), ": ")
	if w.quotesValues || !found {
		return headline(text)
	}
	return reason + ": " + commonError.FindString(cause) + "…"
}

// trouble is why an MQT needs attention, if it does.
func (w wording) trouble(status catalog.Status) string {
	if status.LastError != nil {
		return w.error(*status.LastError)
	} else if status.Detail != nil {
		return headline(*status.Detail)
	}
	return ""
}
