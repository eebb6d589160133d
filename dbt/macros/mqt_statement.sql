{# Refreshes a model whose text has not changed, and otherwise replaces it. Each argument is SQL. #}
{% macro mqt_statement(name, query, options, full_refresh, indexes) %}
DO $mqt$
DECLARE
  existing regclass := to_regclass({{ name }});
  -- The options are a comment in the query, so that a change to them is one to its text.
  query text := rtrim('-- dbt' || replace($options${{ options }}$options$, E'\n', ' ') || E'\n' || {{ query }}, E'; \t\r\n');
BEGIN
  IF mqtd.query_of(existing) = query AND NOT {{ full_refresh }} THEN
    BEGIN
      PERFORM mqtd.refresh(existing);
      RETURN;
    EXCEPTION WHEN object_not_in_prerequisite_state THEN
      NULL; -- A model beneath it was built again with other columns.
    END;
  END IF;
  IF mqtd.query_of(existing) IS NOT NULL THEN
    BEGIN
      PERFORM mqtd.drop_table(existing, force => {{ full_refresh }});
    EXCEPTION WHEN dependent_objects_still_exist THEN
      NULL; -- It goes by CASCADE, as any model does. The MQTs above it stay, and their next refresh binds them anew.
    END;
  END IF;
  EXECUTE coalesce((
    SELECT format('DROP %s %s CASCADE', CASE relkind WHEN 'v' THEN 'VIEW' WHEN 'm' THEN 'MATERIALIZED VIEW' ELSE 'TABLE' END, existing)
    FROM pg_class WHERE oid = existing), '');
  PERFORM mqtd.create_table({{ name }}, query{{ options }});
  {{ indexes }}
END
$mqt$;
{% endmacro %}
