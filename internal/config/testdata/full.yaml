# Every key, in the spellings that people use.
database_url: postgres://app@localhost/shop
listen: 127.0.0.1:9188
max_parallel: 3
tables:
  - name: '"Café"."Totals"'
    query: |
      SELECT 'é' AS accent,
        1 AS one
    refresh: Deferred
    method: APPEND
    realtime: yes
    capture: Logical
    schedule: "*/5  * * * *"
    depends_on: [plain, made_elsewhere]
    timeout: 5 Minutes
    timezone: Europe/Oslo
    inserts_only: TRUE
    no_data: true
  - name: plain
    file: queries/plain.sql
    schedule: None
    timeout:
    depends_on: made_elsewhere
feeds:
  - name: parse
    query: SELECT line FROM raw
    to: lines
    from: raw
    backfill: true
    on_error: Keep
inlets:
  - name: raw
    columns: line text
