-- Tables whose writes an extension diverts to other tables. Its catalog is there only where it is installed.

CREATE OR REPLACE FUNCTION mqtd_internal.is_distributed(source oid) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  IF to_regclass('pg_catalog.pg_dist_partition') IS NULL THEN
    RETURN false;
  END IF;
  RETURN EXISTS (SELECT FROM pg_catalog.pg_dist_partition WHERE logicalrelid = source);
END $$;

CREATE OR REPLACE FUNCTION mqtd_internal.has_timescale() RETURNS boolean
LANGUAGE sql STABLE
RETURN to_regclass('_timescaledb_catalog.hypertable') IS NOT NULL;

CREATE OR REPLACE FUNCTION mqtd_internal.is_hypertable(source oid) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  IF NOT mqtd_internal.has_timescale() THEN
    RETURN false;
  END IF;
  RETURN EXISTS (
    SELECT FROM _timescaledb_catalog.hypertable
    WHERE ARRAY[schema_name::text, table_name::text] = (pg_identify_object_as_address('pg_class'::regclass, source, 0)).object_names);
END $$;
