-- The names of hidden objects, as names.go spells them.

CREATE OR REPLACE FUNCTION mqtd_internal.hidden_name(mqt integer, object text) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN 'mqtd_internal.m' || mqt::text || '_' || object;

CREATE OR REPLACE FUNCTION mqtd_internal.source_object(mqt integer, source integer, object text) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN mqtd_internal.hidden_name(mqt, 's' || source::text || '_' || object);

-- A feed has no state, and no form without its code. So its objects are in the schema mqtd, which every dump has, once it has been upgraded.
CREATE OR REPLACE FUNCTION mqtd_internal.feed_object(feed integer, object text) RETURNS text
LANGUAGE sql STABLE
RETURN CASE WHEN to_regclass('mqtd_internal.f' || feed::text || '_row') IS NULL THEN 'mqtd.f' ELSE 'mqtd_internal.f' END || feed::text || '_' || object;

-- Triggers fire in the order of their names, so the id of an MQT or a feed is padded.
CREATE OR REPLACE FUNCTION mqtd_internal.trigger_name(id integer, job text) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN 'mqtd_' || lpad(id::text, 7, '0') || '_' || job;

CREATE OR REPLACE FUNCTION mqtd_internal.trigger_prefix(mqt integer, source integer) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN mqtd_internal.trigger_name(mqt, source::text || '_');

CREATE OR REPLACE FUNCTION mqtd_internal.log_object(log integer, object text) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN 'mqtd_internal.l' || log::text || '_' || object;

-- Starts the names of the triggers that capture a source: its log's, or else its own.
CREATE OR REPLACE FUNCTION mqtd_internal.capture_prefix(source mqtd_internal.sources) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN coalesce('mqtd_l' || source.log::text || '_', mqtd_internal.trigger_prefix(source.mqt, source.number));

-- The anchor goes when anything that the query reads is dropped.
CREATE OR REPLACE FUNCTION mqtd_internal.is_broken(mqt integer) RETURNS boolean
LANGUAGE sql STABLE
RETURN to_regclass(mqtd_internal.hidden_name(mqt, 'anchor')) IS NULL;

-- The generator whose routines are installed.
CREATE OR REPLACE VIEW mqtd_internal.generator AS
SELECT hash FROM mqtd_internal.generators ORDER BY installed_at DESC LIMIT 1;

-- A relation's name as a user would type it, or the one it had if it is gone.
CREATE OR REPLACE VIEW mqtd_internal.names AS
SELECT id, CASE WHEN published AND EXISTS (SELECT FROM pg_catalog.pg_class WHERE oid = relation) THEN relation::text ELSE name END AS name
FROM mqtd_internal.mqts;
