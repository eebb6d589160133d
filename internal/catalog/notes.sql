-- A note is what one trigger must tell another within a transaction, where no parameter can pass.
-- It is kept in a setting, since a subtransaction that fails takes that back, and writers share no page.
-- Any role may set any setting that it can name. So the name holds a secret, and the server lists no such setting.
-- Nothing in a database can be hidden from pg_read_all_data without failing its dumps, so the guard on history checks the role too.
-- RESET ALL still empties every note, which each user of one must survive.

CREATE OR REPLACE FUNCTION mqtd_internal.note_name(topic text, id integer) RETURNS text
LANGUAGE sql
RETURN concat('mqtd.' || topic || '_' || id::text || '_', pg_sequence_last_value('mqtd_internal.secret'));

-- The same for the argument of a trigger, which saves turning it into a number and back.
CREATE OR REPLACE FUNCTION mqtd_internal.note_name_from(topic text, id text) RETURNS text
LANGUAGE sql
RETURN concat('mqtd.' || topic || '_', id, '_', pg_sequence_last_value('mqtd_internal.secret'));

CREATE OR REPLACE FUNCTION mqtd_internal.note(topic text, id integer) RETURNS text
LANGUAGE sql
RETURN coalesce(current_setting(mqtd_internal.note_name(topic, id), true), '');

CREATE OR REPLACE FUNCTION mqtd_internal.set_note(topic text, id integer, value text) RETURNS text
LANGUAGE sql
RETURN set_config(mqtd_internal.note_name(topic, id), value, true);
