-- Deletes the staged rows of an inserts-only MQT on which its query raises a data error, and says which.
CREATE OR REPLACE FUNCTION mqtd_internal.drop_faulty(target integer) RETURNS SETOF text
LANGUAGE plpgsql AS $$
DECLARE
  staged text := mqtd_internal.source_object(target, 1, 'staged');
  change regtype := mqtd_internal.source_object(target, 1, 'change');
  others text := repeat(', NULL', (SELECT count(*)::integer - 1 FROM mqtd_internal.sources WHERE mqt = target));
  fields text := (SELECT string_agg(attname, ', ' ORDER BY attnum) FROM pg_attribute JOIN pg_type ON attrelid = typrelid WHERE pg_type.oid = change);
  place tid;
  shown text;
BEGIN
  FOR place IN EXECUTE 'SELECT ctid FROM ' || staged LOOP
    BEGIN
      EXECUTE format('SELECT mqtd_internal.m%1$s_changes(ROW(ARRAY[ROW(%2$s)::%3$s]%4$s)::mqtd_internal.m%1$s_input) FROM %5$s WHERE ctid = $1',
        target, fields, change, others, staged) USING place;
    EXCEPTION WHEN data_exception OR plpgsql_error THEN
      EXECUTE format('DELETE FROM %s WHERE ctid = $1 RETURNING ROW(%s)::text', staged, regexp_replace(fields, '^mqtd_weight,?', '')) INTO shown USING place;
      RETURN NEXT shown || ': ' || SQLERRM;
    END;
  END LOOP;
END $$;
