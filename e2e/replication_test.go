package e2e

import (
	"testing"

	"github.com/mqtd/mqtd/internal/casefile"
	"github.com/mqtd/mqtd/internal/pgtemp"
	"github.com/mqtd/mqtd/internal/pgtest"
)

const replicationIdentity = "ALTER TABLE sales REPLICA IDENTITY FULL;"

func TestStandbyAndPromotion(t *testing.T) {
	t.Parallel()
	primary := pgtest.NewServer(t, pgtemp.Options{})
	s := shopWithTables(t, pgtest.NewOn(t, primary), shopSchema, casefile.AllModes...)
	server, err := primary.StartStandby(t.Context())
	pgtest.StopAtEnd(t, server, err)
	standby := s.at(s.On(server))

	s.Exec(t, shopWrites)
	standby.WaitUntil(t, "pg_last_wal_replay_lsn() >= '"+s.Value(t, "SELECT pg_current_wal_lsn()")+"'")
	standby.expect(t, "SELECT region FROM stores WHERE id = 2", "r2x")
	standby.compareFresh(t)
	shopMentions(t, standby.Mqtd(t, "status"), "totals_deferred", "pending")
	standby.Mqtd(t, "verify", "table", "--all")
	standby.refused(t, []string{"refresh", "table", "totals_deferred"}, "read-only")

	// A standby cannot read unlogged tables, and mqtd keeps one.
	s.Exec(t, "CREATE UNLOGGED TABLE visits (n int)")
	s.Mqtd(t, "create", "table", "visitors", "--as", "SELECT count(*) FROM visits")
	standby.WaitUntil(t, "to_regclass('visitors') IS NOT NULL")
	shopMentions(t, standby.Mqtd(t, "status"), "visitors")
	s.Mqtd(t, "drop", "table", "visitors")
	standby.WaitUntil(t, "to_regclass('visitors') IS NULL")

	if err := server.Promote(t.Context()); err != nil {
		t.Fatal(err)
	}
	standby.Exec(t, shopWrites)
	standby.check(t)
}

func TestSourceIsASubscriber(t *testing.T) {
	t.Parallel()
	server := pgtest.NewServer(t, pgtemp.Options{Settings: map[string]string{"wal_retrieve_retry_interval": "100ms"}})
	publisher := pgtest.NewOn(t, server)
	publisher.Exec(t, shopSchema+replicationIdentity+"CREATE PUBLICATION shop FOR TABLE sales, stores")
	publisher.Exec(t, "SELECT pg_create_logical_replication_slot('shop', 'pgoutput')")
	s := shopWithTables(t, pgtest.NewOn(t, server), shopSchema+replicationIdentity+"TRUNCATE sales, stores", casefile.AllModes...)
	s.create(t, "overall", "SELECT sum(total) FROM totals_immediate", casefile.Immediate)
	s.AsRole(pgtemp.Superuser).Exec(t, "CREATE SUBSCRIPTION shop CONNECTION '"+publisher.URL+"' PUBLICATION shop WITH (create_slot = false)")
	s.WaitUntil(t, "SELECT count(*) = 2 FROM pg_subscription_rel WHERE srsubstate IN ('s', 'r')")
	s.check(t)

	publisher.Exec(t, shopWrites)
	s.WaitUntil(t, "SELECT region = 'r2x' FROM stores WHERE id = 2")
	s.check(t)

	publisher.Exec(t, "TRUNCATE sales;"+shopWrites)
	s.WaitUntil(t, "SELECT region = 'r2xx' FROM stores WHERE id = 2")
	s.compareFresh(t)
	s.repair(t)
}

func TestPublicationForAllTables(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.AsRole(pgtemp.Superuser).Exec(t, "CREATE PUBLICATION everything FOR ALL TABLES")
	s := shopWithTables(t, db, shopSchema+replicationIdentity, casefile.AllModes...)
	s.Exec(t, shopWrites)
	s.check(t)
	s.Mqtd(t, "refresh", "table", "--all", "--complete")
	s.Mqtd(t, "drop", "table", "regions_commit")
	s.checkNoLeftovers(t)
}
