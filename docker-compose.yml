# PostgreSQL with the sample schema, and mqtd beside it keeping the tables in config.yaml.
#
#   docker compose up --build --detach
#   docker compose exec mqtd mqtd status
#   docker compose exec postgres psql -U shop -c 'TABLE sales_by_region'
#
# The password is for trying mqtd out, so the ports are open on loopback only.
services:
  postgres:
    image: postgres:18
    environment:
      POSTGRES_USER: shop
      POSTGRES_PASSWORD: shop
      POSTGRES_DB: shop
    ports:
      - 127.0.0.1:${POSTGRES_PORT:-5432}:5432
    volumes:
      - ./examples/shop.sql:/docker-entrypoint-initdb.d/shop.sql:ro
    healthcheck:
      # Over TCP, which the server does not listen on until the schema is loaded.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=shop]
      interval: 2s
      retries: 30

  mqtd:
    build: .
    depends_on:
      postgres:
        condition: service_healthy
    environment:
      MQTD_DATABASE_URL: postgres://shop:shop@postgres/shop
    ports:
      - 127.0.0.1:9188:9188
    volumes:
      - ./config.yaml:/etc/mqtd/config.yaml:ro
      - ./examples:/etc/mqtd/examples:ro
    read_only: true
    cap_drop: [ALL]
    restart: unless-stopped
