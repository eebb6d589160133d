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
	server := pgtest.NewServer(t, pgtemp.Options{Settings: map[string]string{"wal_retrieve_retry_interval": "100ms", "max_logical_replication_workers": "6"}})
	publisher := pgtest.NewOn(t, server)
	publisher.Exec(t, shopSchema+replicationIdentity+"CREATE PUBLICATION shop FOR TABLE sales, stores")
	trusting := shopWithTables(t, pgtest.NewOn(t, server), shopSchema+replicationIdentity+"TRUNCATE sales, stores", casefile.AllModes...)
	trusting.create(t, "overall", "SELECT sum(total) FROM totals_immediate", casefile.Immediate)
	wary := trusting.at(trusting.Copy(t))
	// From 16, a superuser's subscription may defer no trigger unless it runs as its own owner.
	option, lagging := "", "0"
	if publisher.Value(t, "SELECT current_setting('server_version_num')::int >= 160000") == "t" {
		option, lagging = ", run_as_owner = true", "4"
	}
	for s, option := range map[*shopDB]string{trusting: option, wary: ""} {
		publisher.Exec(t, "SELECT pg_create_logical_replication_slot('"+s.Name+"', 'pgoutput')")
		admin := s.AsRole(pgtemp.Superuser)
		admin.Exec(t, "CREATE SUBSCRIPTION "+s.Name+" CONNECTION '"+publisher.URL+"' PUBLICATION shop WITH (create_slot = false"+option+")")
		t.Cleanup(func() { admin.Exec(t, "DROP SUBSCRIPTION "+s.Name) })
	}
	arrived := func(condition string, check func(*shopDB, *testing.T)) {
		t.Helper()
		trusting.WaitUntil(t, condition)
		trusting.compareFresh(t)
		check(trusting, t)
		wary.WaitUntil(t, condition)
		wary.compare(t, casefile.Realtime)
		// A TRUNCATE's triggers are not restricted, so its transaction is merged as it commits.
		if gaps := wary.Value(t, "SELECT count(*) FROM mqtd.tables WHERE state = 'gap'"); gaps == "0" {
			wary.compareFresh(t)
		} else if gaps != lagging {
			t.Fatalf("%s tables show a gap, want %s", gaps, lagging)
		}
		wary.Mqtd(t, "refresh", "table", "--all")
		check(wary, t)
	}
	arrived("SELECT count(*) = 2 FROM pg_subscription_rel WHERE srsubstate IN ('s', 'r')", (*shopDB).check)
	publisher.Exec(t, shopWrites)
	arrived("SELECT region = 'r2x' FROM stores WHERE id = 2", (*shopDB).check)
	publisher.Exec(t, "TRUNCATE sales;"+shopWrites)
	arrived("SELECT region = 'r2xx' FROM stores WHERE id = 2", (*shopDB).repair)
}

func TestPublicationForAllTables(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.AsRole(pgtemp.Superuser).Exec(t, "CREATE PUBLICATION everything FOR ALL TABLES")
	(&shopDB{DB: db}).refused(t, []string{"create", "table", "one", "--as", "SELECT 1"}, "publication everything", "mqtd install --force")
	wantValue(t, db, "SELECT to_regnamespace('mqtd_internal') IS NULL", "t")
	db.Mqtd(t, "install", "--force")
	s := shopWithTables(t, db, shopSchema+replicationIdentity, casefile.AllModes...)
	s.Exec(t, shopWrites)
	s.check(t)
	s.Mqtd(t, "refresh", "table", "--all", "--complete")
	s.Mqtd(t, "drop", "table", "regions_commit")
	s.refused(t, []string{"alter", "table", "totals_deferred", "--refresh", "commit"}, "publication everything", "old rows", "--force")
	db.AsRole(pgtemp.Superuser).Exec(t, "CREATE PUBLICATION outward FOR TABLES IN SCHEMA public")
	s.refused(t, []string{"create", "table", "one", "--as", "SELECT 1"}, "publication outward")
	s.checkNoLeftovers(t)
}
