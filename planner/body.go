package planner

import "github.com/mqtd/mqtd/planner/internal/parse"

type (
	// Routine is a function in SQL or PL/pgSQL.
	Routine = parse.Routine
	// Body is all that a routine evaluates.
	Body = parse.Body
)

// ReadBody takes a routine apart. If it cannot, the error is an *Unsupported whose reason follows "its body".
func ReadBody(routine Routine) (Body, error) {
	// The server turns such a word into a constant when a connection first runs the routine.
	if word := parse.MovingTime.FindString(routine.Source); word != "" {
		return Body{}, &Unsupported{Reason: "may read the clock (" + word + ")"}
	}
	return parse.ReadBody(routine)
}
