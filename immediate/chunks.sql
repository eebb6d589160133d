-- A chunk of a hypertable takes no statement triggers, so nothing marks a statement that writes straight into one as under way.
-- Its rows do that instead. The WHEN clause of a row trigger counts each as it changes, and the trigger counts it off when
-- it has been staged. While any are left, they have one mark between them.

CREATE OR REPLACE FUNCTION mqtd_internal.row_begins(target integer) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  rows_left bigint := coalesce(nullif(mqtd_internal.note('rows', target), '')::bigint, 0);
  ignored text := mqtd_internal.set_note('rows', target, (rows_left + 1)::text);
BEGIN
  IF rows_left = 0 THEN
    ignored := mqtd_internal.set_note('statements', target, mqtd_internal.note('statements', target) || '.');
  END IF;
  RETURN true;
END $$;

-- An insert or an upsert unseals its chunk only after its triggers have fired, so a merge would miss rows. The transaction
-- then gets a mark that stays until it commits. The note "postponed" has its own reads run the whole query meanwhile.
CREATE OR REPLACE FUNCTION mqtd_internal.postpone_if_sealed(target integer, chunk oid) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  IF mqtd_internal.is_sealed_now(chunk) THEN
    PERFORM mqtd_internal.set_note('postponed', target, 'yes'), mqtd_internal.set_note('statements', target, mqtd_internal.note('statements', target) || '.');
  END IF;
END $$;

-- This and the next take the MQT's id.
CREATE OR REPLACE FUNCTION mqtd_internal.row_ends() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  target integer := TG_ARGV[0];
  rows_left bigint := nullif(mqtd_internal.note('rows', target), '')::bigint - 1;
  ignored text := mqtd_internal.set_note('rows', target, greatest(rows_left, 0)::text);
BEGIN
  IF mqtd_internal.note('last_chunk', target) <> TG_RELID::text THEN
    PERFORM mqtd_internal.postpone_if_sealed(target, TG_RELID), mqtd_internal.set_note('last_chunk', target, TG_RELID::text);
  END IF;
  IF rows_left = 0 THEN
    ignored := mqtd_internal.set_note('last_chunk', target, '');
    IF mqtd_internal.set_note('statements', target, left(mqtd_internal.note('statements', target), -1)) = '' AND mqtd_internal.note('due', target) NOT IN ('', 'settled') THEN
      EXECUTE 'SELECT ' || mqtd_internal.hidden_name(target, 'settle') || '()';
    END IF;
  END IF;
  RETURN NULL;
END $$;

-- An upsert may decompress rows to look for a conflict, and then write none in that chunk.
CREATE OR REPLACE FUNCTION mqtd_internal.find_decompressed_rows() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  PERFORM mqtd_internal.postpone_if_sealed(TG_ARGV[0]::integer, inhrelid) FROM pg_inherits
  WHERE inhparent = TG_RELID
    AND CASE WHEN pg_stat_get_xact_tuples_inserted(inhrelid) > 0 OR NOT current_setting('track_counts')::boolean THEN pg_relation_size(inhrelid) > 0 END;
  RETURN NULL;
END $$;
