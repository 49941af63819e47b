# Two proxies that share one Redis, in front of a slow API.
#
#   docker compose up --build
#   curl -i localhost:8080/shop/1    # slow: the first proxy asks the origin
#   curl -i localhost:8090/shop/1    # fast: the second finds it in Redis
#
# The dashboards are at localhost:8081 and localhost:8091. Their token is "local-demo",
# unless HERDLESS_ADMIN_TOKEN is set.

name: herdless

x-herdless: &herdless
  build: .
  read_only: true
  cap_drop: [ALL]

x-proxy: &proxy
  <<: *herdless
  command: [serve, --config, /etc/herdless.toml]
  environment:
    HERDLESS_ADMIN_LISTEN: 0.0.0.0:8081
    HERDLESS_ADMIN_TOKEN: ${HERDLESS_ADMIN_TOKEN:-local-demo}
  volumes:
    - ./config/compose.toml:/etc/herdless.toml:ro
  # Longer than drain_timeout, so that requests in flight finish.
  stop_grace_period: 25s
  depends_on:
    origin:
      condition: service_started
    redis:
      condition: service_healthy

services:
  proxy-1:
    <<: *proxy
    ports:
      - 127.0.0.1:8080:8080
      - 127.0.0.1:8081:8081

  proxy-2:
    <<: *proxy
    ports:
      - 127.0.0.1:8090:8080
      - 127.0.0.1:8091:8081

  origin:
    <<: *herdless
    command: [demo, --api-only, --listen, "0.0.0.0:3000"]

  redis:
    image: redis:7-alpine
    command: [redis-server, --save, "", --maxmemory, 256mb, --maxmemory-policy, volatile-lru]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s
      retries: 15
