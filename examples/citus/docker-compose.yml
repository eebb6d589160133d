# A Citus coordinator with two workers and the sample schema, and mqtd beside them keeping the tables in config.yaml.
#
#   cd examples/citus
#   docker compose up --build --detach
#   docker compose exec mqtd mqtd status
#   docker compose exec coordinator psql -U shop shop -c 'TABLE sales_by_region'
#
# The nodes trust every connection, which is for trying mqtd out. So the workers have no open port, and the others are open on loopback only.
x-node: &node
  image: citusdata/citus:13.2.0
  # Shards move by logical replication.
  command: [postgres, -c, wal_level=logical, -c, citus.enable_statistics_collection=off]
  environment:
    POSTGRES_DB: shop
    POSTGRES_HOST_AUTH_METHOD: trust
  healthcheck:
    # Over TCP, which the server does not listen on until it is set up.
    test: [CMD, pg_isready, --host=127.0.0.1, --username=postgres]
    interval: 2s
    retries: 30

services:
  worker1: *node
  worker2: *node

  coordinator:
    <<: *node
    ports:
      - 127.0.0.1:${POSTGRES_PORT:-5432}:5432

  # Joins the nodes and loads the schema, unless that was done before.
  setup:
    image: citusdata/citus:13.2.0
    depends_on:
      coordinator: {condition: service_healthy}
      worker1: {condition: service_healthy}
      worker2: {condition: service_healthy}
    entrypoint: [psql, --host=coordinator, --username=postgres, --dbname=shop, --set=ON_ERROR_STOP=1, --file=/examples/citus/cluster.sql]
    volumes:
      - ..:/examples:ro

  mqtd:
    build: ../..
    depends_on:
      setup: {condition: service_completed_successfully}
    command: [run, "--listen=:9188"]
    environment:
      MQTD_DATABASE_URL: postgres://shop@coordinator/shop
    ports:
      - 127.0.0.1:9188:9188
    volumes:
      - ./config.yaml:/etc/mqtd/config.yaml:ro
    read_only: true
    cap_drop: [ALL]
    restart: unless-stopped
