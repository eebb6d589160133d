# mqtd run applies this file when it starts and on SIGHUP; mqtd apply does it once.
# The tables below summarise the schema in examples/shop.sql.

# --database-url and MQTD_DATABASE_URL come before this, and libpq's PG* variables after it.
# database_url: postgres://app@localhost/shop

# Where /metrics, /healthz and /readyz are served.
listen: 127.0.0.1:9188

# Where the web page is served, or off. Beyond loopback it needs MQTD_CONSOLE_TOKEN.
console: 127.0.0.1:9189

# How many scheduled refreshes run side by side.
max_parallel: 4

# In any order. Each key is an option of mqtd create table, with _ for -.
tables:
  # Refreshed from the changes to sales. With none, a refresh costs next to nothing.
  - name: sales_by_store
    query: |
      SELECT store_id, count(*) AS sales, sum(amount) AS revenue
      FROM sales
      GROUP BY store_id
    schedule: every 5s
    indexes: [UNIQUE (store_id)]

  # It reads sales_by_store, and so is refreshed after it.
  - name: sales_by_region
    query: |
      SELECT region, sum(revenue) AS revenue
      FROM sales_by_store
      JOIN stores ON stores.id = store_id
      GROUP BY region
    schedule: every 5s

  # Kept up to date by each transaction that writes to sales, as it commits.
  - name: units_by_product
    query: SELECT product_id, sum(quantity) AS units FROM sales GROUP BY product_id
    refresh: commit

  # Reads include the pending changes. The schedule keeps those few.
  - name: daily_revenue
    file: examples/daily_revenue.sql # relative to this file
    realtime: true
    timezone: Europe/Oslo
    schedule: after 1 minute

  # Each refresh adds the query's rows and removes none.
  - name: revenue_snapshots
    query: SELECT now() AS taken_at, sum(amount) AS revenue FROM sales
    method: append
    schedule: CRON_TZ=Europe/Oslo 0 6 * * *
    depends_on: [sales_by_region]
    timeout: 5 minutes
