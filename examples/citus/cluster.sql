-- Makes one cluster of the nodes in docker-compose.yml, and loads the shop as a role that is no superuser.

SELECT to_regclass('sales') IS NULL AS is_new \gset
\if :is_new
  SELECT citus_set_coordinator_host('coordinator', 5432);
  SELECT citus_add_node('worker1', 5432);
  SELECT citus_add_node('worker2', 5432);
  CREATE ROLE shop LOGIN;
  GRANT CREATE ON DATABASE shop TO shop;
  GRANT CREATE ON SCHEMA public TO shop;
  SET ROLE shop;
  \ir ../shop.sql
  \ir distribute.sql
\endif
