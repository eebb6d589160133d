package e2e

import (
	"strconv"
	"testing"

	"github.com/mqtd/mqtd/internal/casefile"
	"github.com/mqtd/mqtd/internal/pgtest"
)

// expectShed refreshes every table, and checks which of them recomputed only some groups.
func (s *shopDB) expectShed(t *testing.T, names string) {
	t.Helper()
	s.Exec(t, "DELETE FROM mqtd_internal.runs; SELECT mqtd.refresh_all()")
	s.compare(t, casefile.AllModes...)
	s.expect(t, "SELECT string_agg(name, ' ' ORDER BY name) FROM mqtd.refreshes WHERE method = 'mixed' AND reason ~ 'only the groups'", names)
	s.Exec(t, "DELETE FROM mqtd_internal.runs;"+ledgerWrites)
	s.check(t)
}

// An UPDATE of the result could take a row from inside the range that is recomputed to outside it.
func TestRowMovesOutOfALostPartitionsRange(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), `
		CREATE TABLE visits (n int, member int, PRIMARY KEY (n, member)) PARTITION BY RANGE (n);
		CREATE TABLE early PARTITION OF visits FOR VALUES FROM (0) TO (10);
		CREATE TABLE late PARTITION OF visits FOR VALUES FROM (10) TO (20);
		CREATE TABLE members (id int PRIMARY KEY, last_visit int);
		INSERT INTO visits VALUES (1, 1), (11, 1); INSERT INTO members VALUES (1, 1)`)
	s.create(t, "last_visits", "SELECT id, n FROM members JOIN visits ON member = id AND n = last_visit", casefile.Deferred)
	s.Exec(t, "DELETE FROM visits WHERE n = 1; UPDATE members SET last_visit = 11; DROP TABLE early")
	s.Exec(t, "SELECT mqtd.refresh('last_visits')")
	s.expect(t, "SELECT n FROM last_visits", "11")
}

func TestLostPartitionRecomputesItsGroups(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), ledgerSchema+ledgerMonth(1)+ledgerMonth(2)+ledgerMonth(3)+ledgerMonth(4)+`
		CREATE TABLE ancient PARTITION OF sales FOR VALUES FROM (MINVALUE) TO ('2001-01-01') PARTITION BY LIST (store);
		CREATE TABLE ancient_1 PARTITION OF ancient FOR VALUES IN (1); CREATE TABLE ancient_rest PARTITION OF ancient DEFAULT;
		CREATE TABLE rest PARTITION OF sales DEFAULT;
		INSERT INTO sales VALUES ('1990-01-01', 1, 1), ('1990-01-01', 2, 1), (NULL, 1, 1), ('2030-01-01', 1, 1)`)
	s.create(t, "daily", ledgerDaily, casefile.Deferred)
	s.create(t, "lines", "SELECT at, amount FROM sales", casefile.Deferred)
	s.create(t, "shifted", "SELECT (at AT TIME ZONE 'Asia/Tokyo' + interval '1 month')::date AS day, count(*) FROM sales GROUP BY 1", casefile.Realtime)
	s.create(t, "weekly", "SELECT date_trunc('week', at) AS week, count(DISTINCT amount), sum(amount) FROM sales GROUP BY 1", casefile.Deferred)
	// These hold a partition's rows in any of their own.
	s.create(t, "by_store", shopTotals, casefile.Deferred)
	s.create(t, "read_twice", "SELECT at::date, count(*) FROM sales WHERE amount IN (SELECT amount + 30 FROM sales) GROUP BY 1", casefile.Deferred)
	const shedding = "daily lines shifted weekly"

	s.branch(t, "with changes pending", func(t *testing.T, s *shopDB) {
		s.Exec(t, ledgerWrites+"DROP TABLE sales_1;"+ledgerMonth(5)+ledgerWrites)
		s.expectShed(t, shedding)
		s.Exec(t, "ALTER TABLE sales DETACH PARTITION sales_5; DROP TABLE ancient_1;"+ledgerWrites)
		s.expectShed(t, shedding)
		s.Exec(t, "DROP TABLE sales_3;"+ledgerMonth(3))
		s.expectShed(t, shedding)
	})

	s.branch(t, "reads no other partition", func(t *testing.T, s *shopDB) {
		s.Exec(t, "DROP TABLE sales_1")
		s.expect(t, `
			BEGIN; SELECT mqtd.refresh('daily'), mqtd.refresh('weekly');
			SELECT relname FROM pg_stat_xact_user_tables WHERE relname ~ '^sales_' AND seq_tup_read > 0`, "sales_2")
	})

	for i, change := range []string{
		"DROP TABLE rest",
		"DROP TABLE sales_1; TRUNCATE sales_4",
		"DROP TABLE sales_1; ALTER TABLE sales_4 DISABLE TRIGGER USER; DELETE FROM sales_4 WHERE store = 1",
	} {
		s.branch(t, "more than a range "+strconv.Itoa(i), func(t *testing.T, s *shopDB) {
			s.Exec(t, change+"; SELECT mqtd.refresh_all()")
			s.compare(t, casefile.AllModes...)
			s.expect(t, "SELECT name FROM mqtd.refreshes WHERE reason ~ 'only the groups'", "")
		})
	}
}
