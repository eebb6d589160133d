package console

import (
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"net"
	"net/http"
	"strings"
)

const (
	// DefaultAddress is where the page is served unless another address is given.
	DefaultAddress = "127.0.0.1:9189"
	// TokenVariable holds the token. A flag would show it in the list of processes.
	TokenVariable = "MQTD_CONSOLE_TOKEN"
	shortestToken = 16
)

// CheckAddress refuses to serve the page beyond this machine without a token.
func CheckAddress(address, token string) error {
	if _, _, err := net.SplitHostPort(address); err != nil {
		return fmt.Errorf("--console needs a host and port, such as %s, or off", DefaultAddress)
	}
	switch {
	case token == "" && !isLoopback(address):
		return fmt.Errorf("other machines could open the web page at %s; set %s to a secret of %d characters or more, or use %s",
			address, TokenVariable, shortestToken, DefaultAddress)
	case token != "" && len(token) < shortestToken:
		return fmt.Errorf("%s is too easy to guess; give it %d characters or more", TokenVariable, shortestToken)
	}
	return nil
}

// isLoopback takes a host with or without a port.
func isLoopback(address string) bool {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		host = strings.Trim(address, "[]")
	}
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}

// guard asks for the token if there is one. If not, it checks the Host, since any site that the user
// visits can point a name of its own at loopback, and then read the page as its own.
func guard(next http.Handler, token string) http.Handler {
	wanted := sha256.Sum256([]byte(token))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy",
			"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'")
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "no-referrer")
		header.Set("Cache-Control", "no-store")
		given := sha256.Sum256([]byte(tokenOf(r)))
		switch {
		case token == "" && !isLoopback(r.Host):
			http.Error(w, "open this page as localhost, or set "+TokenVariable+" to serve it under another name", http.StatusForbidden)
		case token != "" && subtle.ConstantTimeCompare(given[:], wanted[:]) != 1:
			header.Set("WWW-Authenticate", `Basic realm="mqtd", charset="UTF-8"`)
			http.Error(w, "sign in with any user name, and the value of "+TokenVariable+" as the password", http.StatusUnauthorized)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

func tokenOf(r *http.Request) string {
	if _, password, isBasic := r.BasicAuth(); isBasic {
		return password
	}
	return strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
}
