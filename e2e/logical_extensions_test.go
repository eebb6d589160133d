package e2e

import (
	"testing"

	"github.com/mqtd/mqtd/internal/pgtemp"
	"github.com/mqtd/mqtd/internal/pgtest"
)

// mqtd knows Citus only by its catalog, so a table of the same shape serves in place of the extension.
const extensionCatalogs = `
	CREATE TABLE pg_dist_partition (logicalrelid regclass);
	GRANT SELECT ON pg_dist_partition TO PUBLIC;
	ALTER TABLE pg_dist_partition SET SCHEMA pg_catalog`

func TestLogicalCaptureOfTablesThatExtensionsDivert(t *testing.T) {
	t.Parallel()
	db, _ := walFiles(t, pgtest.NewServer(t, pgtemp.Options{}))
	db.Exec(t, "CREATE TABLE sharded (n int)")
	admin := db.AsRole(pgtemp.Superuser)
	admin.Exec(t, extensionCatalogs)
	admin.Exec(t, "INSERT INTO pg_dist_partition VALUES ('sharded')")

	for _, c := range []struct{ source, capture, reason string }{
		{"sharded", "logical", "Citus"}, {"sharded", "trigger", "Citus"},
	} {
		refused := db.Run(t, "create", "table", "refused", "--capture", c.capture, "--as", "SELECT sum(n) FROM "+c.source)
		if refused.ExitCode == 0 {
			t.Fatalf("%s capture of %s was accepted", c.capture, c.source)
		}
		shopMentions(t, refused.Stderr, c.source, c.reason)
	}
	db.Mqtd(t, "create", "table", "recomputed", "--method", "complete", "--as", "SELECT sum(n) FROM sharded")
	refreshFolders(t, db, "--incremental")

	// Once a source is distributed, an empty stretch of the WAL proves nothing.
	admin.Exec(t, "INSERT INTO pg_dist_partition VALUES ('files')")
	for range 2 {
		shopMentions(t, db.Mqtd(t, "refresh", "table", "folders"), "complete refresh")
		db.AssertEqual(t, "folders", filesByFolder)
	}
}
