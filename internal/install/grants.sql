-- The grants on the routines and tables that all MQTs share. It runs after any of those has changed.

CALL mqtd_internal.make_private('^(?![mfl]\d+_)');

-- Whoever may read a view of the schema mqtd, or write a source, calls these through that view or a trigger. No one else can name them.
GRANT EXECUTE ON FUNCTION
  mqtd_internal.timeliness, mqtd_internal.bytes_of, mqtd_internal.subscriber_state,
  mqtd_internal.condition, mqtd_internal.shown_error, mqtd_internal.feed_state, mqtd_internal.wal_is_unread,
  mqtd_internal.require_owner, mqtd_internal.has_parent, mqtd_internal.note_update, mqtd_internal.note_attempt, mqtd_internal.note_delete,
  mqtd_internal.is_new_row, mqtd_internal.row_begins, mqtd_internal.inserts_go_to_chunks
TO PUBLIC;

-- These check for themselves what their caller may do.
GRANT EXECUTE ON FUNCTION
  mqtd_internal.subscribe, mqtd_internal.unsubscribe, mqtd_internal.take_changes, mqtd_internal.reserve_changes
TO PUBLIC;

CALL mqtd_internal.keep_ddl_local();
