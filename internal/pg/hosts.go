package pg

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// routes lists the ways to connect, in the order in which the driver tries them.
func routes(config *pgconn.Config) []*pgconn.FallbackConfig {
	return append([]*pgconn.FallbackConfig{{Host: config.Host, Port: config.Port, TLSConfig: config.TLSConfig}}, config.Fallbacks...)
}

func setRoutes(config *pgconn.Config, all []*pgconn.FallbackConfig) {
	config.Host, config.Port, config.TLSConfig, config.Fallbacks = all[0].Host, all[0].Port, all[0].TLSConfig, all[1:]
}

// hosts groups the routes by host. One that is tried both with and without TLS has two.
func hosts(config *pgconn.Config) (groups [][]*pgconn.FallbackConfig) {
	for rest := routes(config); len(rest) > 0; {
		size := 1
		if len(rest) > 1 && rest[0].Host == rest[1].Host && (rest[0].TLSConfig == nil) != (rest[1].TLSConfig == nil) {
			size = 2
		}
		groups, rest = append(groups, rest[:size]), rest[size:]
	}
	return groups
}

func isSocket(host string) bool {
	network, _ := pgconn.NetworkAddress(host, 0)
	return network == "unix"
}

// useAddresses connects to the addresses in hostaddr. The hosts' names still serve for certificates and passwords.
func useAddresses(config *pgconn.Config, hostaddr string) error {
	if hostaddr == "" {
		return nil
	}
	addresses, groups := strings.Split(hostaddr, ","), hosts(config)
	if len(addresses) != len(groups) {
		return fmt.Errorf("the connection parameter hostaddr has %d addresses for %d hosts; give one for each", len(addresses), len(groups))
	}
	for i, address := range addresses {
		if address == "" {
			continue
		}
		if _, err := netip.ParseAddr(address); err != nil {
			return fmt.Errorf("the connection parameter hostaddr takes numeric addresses, and %q is none; give a name as host", address)
		}
		for _, route := range groups[i] {
			route.Host = address
		}
	}
	setRoutes(config, slices.Concat(groups...))
	return nil
}

// shuffleHosts has one connection try the hosts, and each host's addresses, in a random order.
func shuffleHosts(_ context.Context, config *pgx.ConnConfig) error {
	setRoutes(&config.Config, slices.Concat(shuffled(hosts(&config.Config))...))
	lookup := config.LookupFunc
	config.LookupFunc = func(ctx context.Context, host string) ([]string, error) {
		addresses, err := lookup(ctx, host)
		return shuffled(addresses), err
	}
	return nil
}

func shuffled[T any](list []T) []T {
	rand.Shuffle(len(list), func(i, j int) { list[i], list[j] = list[j], list[i] })
	return list
}
