package pg

import (
	"crypto/tls"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/mqtd/mqtd/internal/pgtest"
)

func TestLibpqParametersConnect(t *testing.T) {
	test := pgtest.New(t)
	base := fmt.Sprintf("user=app dbname=%s port=%d ", test.Name, test.Server.Port())
	for _, url := range []string{
		base + "host=127.0.0.1 keepalives=1 keepalives_idle=30 keepalives_interval=0 keepalives_count=5 tcp_user_timeout=9000",
		base + "host=127.0.0.1 keepalives=0 gssencmode=prefer gsslib=gssapi gssdelegation=0 sslcompression=1 replication=off requirepeer=postgres",
		base + "host=127.0.0.1,127.0.0.1 load_balance_hosts=random requiressl=0 ssl_min_protocol_version=TLSv1.2 sslcrl=''",
		base + "host=localhost hostaddr=127.0.0.1",
		base + "hostaddr=127.0.0.1,127.0.0.1",
		fmt.Sprintf("postgres://app@/%s?port=%d&hostaddr=127.0.0.1&gssencmode=disable", test.Name, test.Server.Port()),
	} {
		db, err := Connect(t.Context(), url, 1, quiet{})
		if err != nil {
			t.Errorf("%s: %v", url, err)
			continue
		}
		db.Close()
	}
	if _, err := Connect(t.Context(), base+"host=127.0.0.1 requiressl=1", 1, quiet{}); err == nil || !strings.Contains(err.Error(), "TLS") {
		t.Errorf("requiressl on a server without TLS gave %v", err)
	}
}

func TestParametersAreRefusedByName(t *testing.T) {
	for _, given := range []string{
		"gssencmode=require", "gssdelegation=1", "sslcrl=secret", "sslcrldir=secret", "sslkeylogfile=secret", "replication=database",
		"oauth_issuer=secret", "oauth_client_secret=secret", "scram_client_key=secret", "requirepeer=postgres host=/socket",
		"requiressl=1 sslmode=disable", "keepalives_idle=soon", "load_balance_hosts=yes", "ssl_min_protocol_version=SSLv3",
		"hostaddr=name", "hostaddr=127.0.0.1 host=a,b",
	} {
		name, _, _ := strings.Cut(given, "=")
		if _, err := parseURL("host=db " + given); err == nil || !strings.Contains(err.Error(), name) || strings.Contains(err.Error(), "=secret") {
			t.Errorf("%s gave %v", given, err)
		}
	}
	t.Setenv("PGGSSENCMODE", "require")
	if _, err := parseURL("host=db"); err == nil || !strings.Contains(err.Error(), "PGGSSENCMODE") {
		t.Errorf("PGGSSENCMODE gave %v", err)
	}
}

func TestParametersAreHonoured(t *testing.T) {
	settings, err := parseURL("host=a,b hostaddr=127.0.0.1,::1 sslmode=verify-full ssl_min_protocol_version=TLSv1.3 load_balance_hosts=random fallback_application_name=Mine")
	must(t, err)
	if name := settings.ConnConfig.RuntimeParams["application_name"]; name != "Mine" {
		t.Errorf("the application is called %s", name)
	}
	first := map[string]string{}
	for range 100 {
		config := settings.ConnConfig.Copy()
		must(t, settings.BeforeConnect(t.Context(), config))
		first[config.Host] = config.TLSConfig.ServerName
		if config.TLSConfig.MinVersion != tls.VersionTLS13 {
			t.Fatalf("TLS %x is allowed", config.TLSConfig.MinVersion)
		}
	}
	if got := fmt.Sprint(first); got != "map[127.0.0.1:a ::1:b]" {
		t.Errorf("the addresses tried first, and their certificates' names: %s", got)
	}

	dialer, err := newDialer(map[string]string{"keepalives_idle": "30", "keepalives_count": "0"})
	must(t, err)
	if want := (net.KeepAliveConfig{Enable: true, Idle: 30 * time.Second, Interval: 5 * time.Second, Count: -1}); dialer.KeepAliveConfig != want {
		t.Errorf("got %+v", dialer.KeepAliveConfig)
	}
}
