-- A note is what one trigger must tell another within a transaction, where no parameter can pass.
-- It is kept in a setting, since a subtransaction that fails takes that back, and writers share no page.
-- Any role may set any setting that it can name. So the name holds a secret, and the server lists no such setting.
-- Nothing in a database can be hidden from pg_read_all_data without failing its dumps, so the guard on history checks the role too.
-- RESET ALL still empties every note, which each user of one must survive.

-- A function that uses several notes reads this once. It must never become part of a plan, which any role can have printed.
CREATE OR REPLACE FUNCTION mqtd_internal.note_secret() RETURNS text
LANGUAGE sql
RETURN coalesce(to_hex(pg_sequence_last_value('mqtd_internal.secret')), '');

CREATE OR REPLACE FUNCTION mqtd_internal.note_name(topic text, id integer, secret text) RETURNS text
LANGUAGE sql
RETURN 'mqtd.' || topic || '_' || id::text || secret;

-- The same for an id that is text already, such as the argument of a trigger.
CREATE OR REPLACE FUNCTION mqtd_internal.note_name_from(topic text, id text, secret text) RETURNS text
LANGUAGE sql
RETURN 'mqtd.' || topic || '_' || id || secret;

CREATE OR REPLACE FUNCTION mqtd_internal.note(topic text, id integer, secret text) RETURNS text
LANGUAGE sql
RETURN coalesce(current_setting(mqtd_internal.note_name(topic, id, secret), true), '');

CREATE OR REPLACE FUNCTION mqtd_internal.set_note(topic text, id integer, value text, secret text) RETURNS text
LANGUAGE sql
RETURN set_config(mqtd_internal.note_name(topic, id, secret), value, true);

-- The same four, for whoever uses just one note.

CREATE OR REPLACE FUNCTION mqtd_internal.note_name(topic text, id integer) RETURNS text
LANGUAGE sql
RETURN mqtd_internal.note_name(topic, id, mqtd_internal.note_secret());

CREATE OR REPLACE FUNCTION mqtd_internal.note_name_from(topic text, id text) RETURNS text
LANGUAGE sql
RETURN mqtd_internal.note_name_from(topic, id, mqtd_internal.note_secret());

CREATE OR REPLACE FUNCTION mqtd_internal.note(topic text, id integer) RETURNS text
LANGUAGE sql
RETURN mqtd_internal.note(topic, id, mqtd_internal.note_secret());

CREATE OR REPLACE FUNCTION mqtd_internal.set_note(topic text, id integer, value text) RETURNS text
LANGUAGE sql
RETURN mqtd_internal.set_note(topic, id, value, mqtd_internal.note_secret());
