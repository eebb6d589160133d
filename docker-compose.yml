# PostgreSQL with the sample schema, and mqtd beside it keeping the tables in config.yaml.
#
#   docker compose up --build --detach
#   docker compose exec mqtd mqtd status
#   docker compose exec postgres psql -U shop -c 'TABLE sales_by_region'
#
# To open the web page at http://127.0.0.1:9189/, first export MQTD_CONSOLE_TOKEN, and sign in with it as the password.
#
# The database's password is for trying mqtd out, so the ports are open on loopback only.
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
    # With no token, --console is empty, and the page stays on the container's loopback.
    command: [run, "--listen=:9188", "--console=${MQTD_CONSOLE_TOKEN:+0.0.0.0:9189}"]
    environment:
      MQTD_DATABASE_URL: postgres://shop:shop@postgres/shop
      MQTD_CONSOLE_TOKEN: ${MQTD_CONSOLE_TOKEN:-}
    ports:
      - 127.0.0.1:9188:9188
      - 127.0.0.1:9189:9189
    volumes:
      - ./config.yaml:/etc/mqtd/config.yaml:ro
      - ./examples:/etc/mqtd/examples:ro
    read_only: true
    cap_drop: [ALL]
    restart: unless-stopped
