# The tables below summarise the shop in ../shop.sql, once distribute.sql has spread it over a Citus cluster.
tables:
  # It shows the distribution column, so it is a distributed table itself.
  - name: sales_by_store
    query: SELECT store_id, count(*) AS sales, sum(amount) AS revenue FROM sales GROUP BY store_id
    schedule: every 5s

  # Each shard keeps its own totals, and the coordinator adds up their changes.
  - name: sales_by_region
    query: |
      SELECT region, count(*) AS sales, sum(amount) AS revenue
      FROM sales
      JOIN stores ON stores.id = store_id
      GROUP BY region
    schedule: every 5s
