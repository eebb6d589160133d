{% materialization mqt, adapter='postgres' %}
  {%- set existing = load_cached_relation(this) -%}
  {%- set name = mqtd.mqt_literal(this.include(database=false)) -%}
  {%- set options -%}
    {%- for option, value in config.get('meta', {}).get('mqtd', {}) | dictsort -%}
      , {{ adapter.quote(option) }} => {{ mqtd.mqt_literal(value) }}
    {%- endfor -%}
  {%- endset -%}
  {%- set indexes -%}
    {%- for index in config.get('indexes', []) %}{{ get_create_index_sql(this, index) }};{% endfor -%}
  {%- endset -%}
  {%- set identity = "SELECT max(oid::text), max(relkind::text) FROM pg_class WHERE oid = to_regclass(" ~ name ~ ")" -%}

  {{ run_hooks(pre_hooks, inside_transaction=false) }}
  {{ run_hooks(pre_hooks, inside_transaction=true) }}
  {%- set before = run_query(identity).rows[0] -%}
  {% call statement('main') -%}
    {{ mqtd.mqt_statement(name, mqtd.mqt_literal(sql), options, should_full_refresh() | string, indexes) }}
  {%- endcall %}
  {%- set after = run_query(identity).rows[0] -%}
  {%- set relation = this.incorporate(type='view' if after[1] == 'v' else 'table') -%}

  {#- The views that went with the old table must leave dbt's cache too. -#}
  {%- if existing is not none and before[0] != after[0] %}{% do adapter.cache_dropped(existing) %}{% endif -%}
  {% do apply_grants(relation, config.get('grants'), should_revoke=before[0] == after[0]) %}
  {% do persist_docs(relation, model) %}
  {{ run_hooks(post_hooks, inside_transaction=true) }}
  {{ adapter.commit() }}
  {{ run_hooks(post_hooks, inside_transaction=false) }}
  {{ return({'relations': [relation]}) }}
{% endmaterialization %}

{% macro mqt_literal(value) -%}
  '{{ value | string | replace("'", "''") }}'
{%- endmacro %}
