package pg

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// parameter is one of libpq's that the driver does not know, and would send to the server as a setting.
type parameter struct {
	// variable is the environment variable that stands in for it, if there is one.
	variable string
	// allowed lists its values, unless it takes any.
	allowed []string
	// refusal, if set, says what to do about a value that libpq takes and that is not allowed.
	refusal string
}

const (
	noGSS        = "mqtd has no GSSAPI; use sslmode=verify-full and a password or a client certificate"
	noRevocation = "mqtd does not check lists of revoked certificates; remove it, or connect through a proxy that does"
	noOAuth      = "mqtd cannot sign in with OAuth; use a password or a client certificate"
	noSCRAMKeys  = "mqtd cannot sign in with SCRAM keys; use the password"
)

var tlsVersions = map[string]uint16{"tlsv1": tls.VersionTLS10, "tlsv1.1": tls.VersionTLS11, "tlsv1.2": tls.VersionTLS12, "tlsv1.3": tls.VersionTLS13}

var parameters = map[string]parameter{
	"fallback_application_name": {},
	"hostaddr":                  {variable: "PGHOSTADDR"},
	"load_balance_hosts":        {variable: "PGLOADBALANCEHOSTS", allowed: []string{"disable", "random"}},
	"keepalives":                {},
	"keepalives_idle":           {},
	"keepalives_interval":       {},
	"keepalives_count":          {},
	"tcp_user_timeout":          {},
	"requiressl":                {variable: "PGREQUIRESSL", allowed: []string{"0", "1"}},
	"ssl_min_protocol_version":  {variable: "PGSSLMINPROTOCOLVERSION", allowed: slices.Sorted(maps.Keys(tlsVersions))},
	"ssl_max_protocol_version":  {variable: "PGSSLMAXPROTOCOLVERSION", allowed: slices.Sorted(maps.Keys(tlsVersions))},
	"requirepeer":               {variable: "PGREQUIREPEER"},
	// These two change nothing: no supported server compresses, and GSSAPI is never used.
	"sslcompression": {},
	"gsslib":         {},

	"gssencmode":          {variable: "PGGSSENCMODE", allowed: []string{"disable", "prefer"}, refusal: noGSS},
	"gssdelegation":       {allowed: []string{"0"}, refusal: noGSS},
	"replication":         {allowed: []string{"0", "false", "no", "off"}, refusal: "mqtd needs ordinary connections, also to read the WAL; remove it"},
	"sslcrl":              {variable: "PGSSLCRL", refusal: noRevocation},
	"sslcrldir":           {variable: "PGSSLCRLDIR", refusal: noRevocation},
	"sslkeylogfile":       {refusal: "mqtd does not log TLS keys; remove it"},
	"oauth_issuer":        {refusal: noOAuth},
	"oauth_client_id":     {refusal: noOAuth},
	"oauth_client_secret": {refusal: noOAuth},
	"oauth_scope":         {refusal: noOAuth},
	"scram_client_key":    {refusal: noSCRAMKeys},
	"scram_server_key":    {refusal: noSCRAMKeys},
}

// parseURL reads a URL or a list of keywords as libpq does, and refuses by name what it cannot honour.
func parseURL(url string) (*pgxpool.Config, error) {
	settings, given, err := splitURL(url)
	if err != nil {
		return nil, err
	}
	// With addresses and no names, the driver has chosen a socket or localhost, and set up TLS for that.
	if host := settings.ConnConfig.Host; given["hostaddr"] != "" && (isSocket(host) || host == "localhost" && !strings.Contains(url+os.Getenv("PGHOST"), host)) {
		if settings, given, err = splitURL(withHost(url, given["hostaddr"])); err != nil {
			return nil, err
		}
	}
	config := &settings.ConnConfig.Config
	config.RuntimeParams["application_name"] = cmp.Or(config.RuntimeParams["application_name"], given["fallback_application_name"], "mqtd")
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, 10*time.Second)
	dialer, err := newDialer(given)
	if err != nil {
		return nil, err
	}
	config.DialFunc = dialer.DialContext
	if err := errors.Join(useAddresses(config, given["hostaddr"]), secure(config, given)); err != nil {
		return nil, err
	}
	if given["load_balance_hosts"] == "random" {
		settings.BeforeConnect = shuffleHosts
	}
	return settings, nil
}

// splitURL returns what the driver understands, and the values of the other parameters.
func splitURL(url string) (*pgxpool.Config, map[string]string, error) {
	settings, err := pgxpool.ParseConfig(url)
	if err != nil {
		// The parser's message can quote the URL, password and all.
		return nil, nil, errors.New("the database URL or a PG* variable is not valid; a URL looks like postgres://user:password@host:5432/database, with %-escapes for special characters")
	}
	given := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(parameters)) {
		p, spelling := parameters[name], name
		value, inURL := settings.ConnConfig.RuntimeParams[name]
		delete(settings.ConnConfig.RuntimeParams, name)
		if !inURL && p.variable != "" {
			value, spelling = os.Getenv(p.variable), name+" ("+p.variable+")"
		}
		if p.allowed != nil {
			value = strings.ToLower(value)
		}
		switch {
		case value == "" || slices.Contains(p.allowed, value):
		case p.refusal != "":
			return nil, nil, fmt.Errorf("the connection parameter %s cannot be honoured: %s", spelling, p.refusal)
		case p.allowed != nil:
			return nil, nil, fmt.Errorf("the connection parameter %s must be one of %s", spelling, strings.Join(p.allowed, ", "))
		}
		given[name] = value
	}
	return settings, given, nil
}

func withHost(url, hosts string) string {
	switch {
	case !strings.HasPrefix(url, "postgres://") && !strings.HasPrefix(url, "postgresql://"):
		return url + " host=" + hosts
	case strings.Contains(url, "?"):
		return strings.TrimSuffix(url, "&") + "&host=" + hosts
	}
	return url + "?host=" + hosts
}

// newDialer gives a silent server up after silenceLimit, unless the parameters say otherwise.
func newDialer(given map[string]string) (*net.Dialer, error) {
	probeSeconds := int(silenceLimit.Seconds()) / 4
	numbers := map[string]int{"keepalives": 1, "keepalives_idle": probeSeconds, "keepalives_interval": probeSeconds, "keepalives_count": 3, "tcp_user_timeout": 0}
	tuned := false
	for name := range numbers {
		if given[name] == "" {
			continue
		}
		number, err := strconv.Atoi(strings.TrimSpace(given[name]))
		if err != nil {
			return nil, fmt.Errorf("the connection parameter %s must be a whole number", name)
		}
		numbers[name], tuned = number, true
	}
	// This timeout overrides the count of probes, so it is no default beside the user's own choice.
	if !tuned {
		numbers["tcp_user_timeout"] = int(silenceLimit.Milliseconds())
	}
	// libpq asks for the system's default with 0, and Go with -1.
	orSystem := func(name string) int { return cmp.Or(numbers[name], -1) }
	return &net.Dialer{
		KeepAlive: -1,
		KeepAliveConfig: net.KeepAliveConfig{
			Enable:   numbers["keepalives"] != 0,
			Idle:     time.Duration(orSystem("keepalives_idle")) * time.Second,
			Interval: time.Duration(orSystem("keepalives_interval")) * time.Second,
			Count:    orSystem("keepalives_count"),
		},
		Control: userTimeout(max(0, numbers["tcp_user_timeout"])),
	}, nil
}

// secure applies the parameters that narrow down which connections will do.
func secure(config *pgconn.Config, given map[string]string) error {
	var kept []*pgconn.FallbackConfig
	for _, route := range routes(config) {
		switch {
		case isSocket(route.Host) && given["requirepeer"] != "":
			return errors.New("the connection parameter requirepeer cannot be honoured: mqtd does not check who owns a socket; remove it, or use TCP with sslmode=verify-full")
		case route.TLSConfig != nil:
			route.TLSConfig.MinVersion = tlsVersions[given["ssl_min_protocol_version"]]
			route.TLSConfig.MaxVersion = tlsVersions[given["ssl_max_protocol_version"]]
		case given["requiressl"] == "1" && !isSocket(route.Host):
			continue
		}
		kept = append(kept, route)
	}
	if len(kept) == 0 {
		return errors.New("the connection parameters requiressl=1 and sslmode=disable contradict each other; remove one")
	}
	setRoutes(config, kept)
	return nil
}
