package pgtemp

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/jackc/pgx/v5"
)

// Cluster is a throwaway Citus cluster.
type Cluster struct {
	Coordinator *Server
	Workers     []*Server
}

// StartCluster starts a coordinator and two workers. Options.Bin must be that of a server that has Citus.
func StartCluster(ctx context.Context, options Options) (*Cluster, error) {
	settings := map[string]string{
		"shared_preload_libraries": "citus", "wal_level": "logical",
		"citus.enable_statistics_collection": "off", "citus.node_conninfo": "sslmode=disable", "citus.local_hostname": host,
	}
	maps.Copy(settings, options.Settings)
	options.Settings = settings
	var servers []*Server
	for range 3 {
		server, err := Start(ctx, options)
		if err != nil {
			return nil, errors.Join(err, stopAll(servers))
		}
		servers = append(servers, server)
	}
	return &Cluster{servers[0], servers[1:]}, nil
}

// Stop ends all its servers and deletes their data.
func (c *Cluster) Stop() error { return stopAll(append([]*Server{c.Coordinator}, c.Workers...)) }

func stopAll(servers []*Server) (err error) {
	for _, server := range servers {
		err = errors.Join(err, server.Stop())
	}
	return err
}

// CreateDatabase makes an empty database that AppRole owns on every server. The coordinator knows of so many of the workers.
func (c *Cluster) CreateDatabase(ctx context.Context, name string, workers int) error {
	for _, server := range append([]*Server{c.Coordinator}, c.Workers...) {
		if err := server.CreateDatabase(ctx, name); err != nil {
			return err
		}
		if err := server.adminIn(ctx, name, "CREATE EXTENSION citus"); err != nil {
			return err
		}
	}
	err := c.Coordinator.adminIn(ctx, name, fmt.Sprintf("SELECT citus_set_coordinator_host('%s', %d)", host, c.Coordinator.Port()))
	for i := 0; i < workers && err == nil; i++ {
		err = c.AddWorker(ctx, name, i)
	}
	return err
}

// AddWorker has a database's coordinator use one of the workers.
func (c *Cluster) AddWorker(ctx context.Context, database string, worker int) error {
	return c.Coordinator.adminIn(ctx, database, fmt.Sprintf("SELECT citus_add_node('%s', %d)", host, c.Workers[worker].Port()))
}

func (s *Server) adminIn(ctx context.Context, database, sql string) error {
	conn, err := pgx.Connect(ctx, s.URL(Superuser, database))
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	if _, err := conn.Exec(ctx, sql); err != nil {
		return fmt.Errorf("%s: %w", sql, err)
	}
	return nil
}
