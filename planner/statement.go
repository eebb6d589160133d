package planner

import "github.com/mqtd/mqtd/planner/internal/parse"

// MaxQueryBytes is the longest query accepted.
const MaxQueryBytes = parse.MaxBytes

// CleanQuery checks that text as a user typed it is one SELECT that writes nothing, and returns it
// without a trailing semicolon or comment.
func CleanQuery(text string) (string, error) { return parse.Clean(text) }
