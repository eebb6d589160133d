package install

import (
	"crypto/sha256"
	"fmt"
	"strconv"
	"strings"

	"github.com/mqtd/mqtd"
	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/migrations"
)

// Script does what Shared does, for a migration to run. It is a single statement, since some tools take no more.
// It leaves alone a database that has had this generator or a newer mqtd, so an old migration can be replayed.
// The installer is not indented, or a dump would tell in which way mqtd was installed.
func Script() string {
	return sqltext.Fill(`
		-- Installs or upgrades mqtd. This is the output of mqtd install --sql.
		DO $mqtd$
		DECLARE
		  callers_role pg_catalog.jsonb;
		  installer pg_catalog.text :=
		$mqtd_installer${installer}$mqtd_installer$;
		BEGIN
		EXECUTE installer;
		IF (TABLE mqtd_internal.generator) = {generator} THEN
		  callers_role := mqtd_internal.become_owner();
		  PERFORM mqtd_internal.keep_installer(installer);
		  PERFORM mqtd_internal.exchange_settings(callers_role);
		END IF;
		END
		$mqtd$;`, sqltext.Holes{"installer": installer(), "generator": sqltext.Literal(mqtd.Generator())}) + "\n"
}

// installer is all of Script but the copy of itself that it leaves for dumps.
func installer() string {
	var additions, routines, cleanups strings.Builder
	all := migrations.All()
	for _, migration := range all {
		steps := &additions
		if migration.IsCleanup {
			steps = &cleanups
		}
		fmt.Fprintf(steps, "IF NOT EXISTS (SELECT FROM mqtd_internal.migrations WHERE version_id = %d) THEN\n%sEND IF;\n\n", migration.Version, execute(migration.SQL()))
	}
	for _, file := range routineFiles {
		text := readFile(file)
		fmt.Fprintf(&routines, "%sINSERT INTO mqtd_internal.routines VALUES ('%s', '%x') ON CONFLICT (file) DO UPDATE SET checksum = excluded.checksum;\n\n",
			execute(text), file, sha256.Sum256([]byte(text)))
	}
	return sqltext.Fill(`
		DO $mqtd_install$
		DECLARE
		  callers_path text := pg_catalog.current_setting('search_path');
		  callers_role text := pg_catalog.current_setting('role');
		  callers_messages text := pg_catalog.current_setting('client_min_messages');
		  callers_propagation text := pg_catalog.current_setting('citus.enable_ddl_propagation', true);
		BEGIN
		SET LOCAL client_min_messages = warning;
		SET LOCAL search_path = pg_catalog, pg_temp;
		SET LOCAL citus.enable_ddl_propagation = off;
		PERFORM set_config('role', pg_get_userbyid(nspowner), true) FROM pg_namespace WHERE nspname = 'mqtd_internal';
		PERFORM pg_advisory_xact_lock({lock});
		IF to_regclass('mqtd_internal.migrations') IS NULL THEN
		{start}
		ELSIF to_regproc('mqtd_internal.restore_definitions') IS NOT NULL THEN
		PERFORM mqtd_internal.restore_definitions();
		END IF;

		IF NOT EXISTS (SELECT FROM mqtd_internal.migrations WHERE version_id > {latest}) THEN
		{additions}
		IF NOT EXISTS (SELECT FROM mqtd_internal.generators WHERE hash = {generator}) THEN
		{routines}
		INSERT INTO mqtd_internal.generators (hash) VALUES ({generator});
		{grants}
		END IF;

		IF NOT EXISTS (SELECT generator FROM mqtd_internal.plans UNION SELECT generator FROM mqtd_internal.feeds EXCEPT TABLE mqtd_internal.generator) THEN
		{cleanups}
		END IF;
		END IF;
		PERFORM set_config('role', callers_role, true), set_config('search_path', callers_path, true), set_config('client_min_messages', callers_messages, true),
		        set_config('citus.enable_ddl_propagation', callers_propagation, true);
		END
		$mqtd_install$;`, sqltext.Holes{
		"lock": strconv.Itoa(catalog.ClaimLock), "start": execute(migrations.StartSQL), "latest": strconv.FormatInt(all[len(all)-1].Version, 10),
		"additions": additions.String(), "generator": sqltext.Literal(mqtd.Generator()), "routines": routines.String(),
		"grants": execute(readFile(grantsFile)), "cleanups": cleanups.String(),
	})
}

func execute(statements string) string {
	return "EXECUTE $mqtd_step$\n" + strings.TrimSpace(statements) + "\n$mqtd_step$;\n"
}
