package config

import "regexp"

var (
	// One slash is enough, since a URL that was taken for a path has been cleaned.
	urlPassword     = regexp.MustCompile(`(:/+[^:/\s]*:).*@`)
	keywordPassword = regexp.MustCompile(`(?i)(password\s*=).*`)
)

// redacted hides passwords in a message, which gets one when a URL is pasted under the wrong key.
type redacted struct{ cause error }

func (r redacted) Error() string {
	text := urlPassword.ReplaceAllString(r.cause.Error(), "${1}***@")
	return keywordPassword.ReplaceAllString(text, "${1}***")
}

func (r redacted) Unwrap() error { return r.cause }
