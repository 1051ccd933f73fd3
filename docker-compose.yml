# Postgres, Redis, two enqueuers (one leads, one stands by) and Prometheus:
#
#   docker compose up --build
#   export DATABASE_URL=postgres://forebay:forebay@127.0.0.1:5432/forebay
#   export REDIS_URL=redis://127.0.0.1:6379
#
# For trying Forebay out: the password is public, so ports are published on 127.0.0.1 only.
# If a port is taken, set POSTGRES_PORT, REDIS_PORT, ENQUEUER_1_PORT, ENQUEUER_2_PORT or
# PROMETHEUS_PORT.
name: forebay

x-forebay: &forebay
  build: .
  environment:
    DATABASE_URL: postgres://forebay:forebay@postgres:5432/forebay
    REDIS_URL: redis://redis:6379

x-enqueuer: &enqueuer
  <<: *forebay
  command: [enqueuer, --listen, "0.0.0.0:9464"]
  restart: unless-stopped
  depends_on:
    migrate:
      condition: service_completed_successfully
    redis:
      condition: service_healthy
  healthcheck:
    test: [CMD, curl, --fail, --silent, "http://127.0.0.1:9464/readyz"]
    interval: 5s
    timeout: 3s
    start_period: 10s

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: forebay
      POSTGRES_PASSWORD: forebay
      POSTGRES_DB: forebay
    ports: ["127.0.0.1:${POSTGRES_PORT:-5432}:5432"]
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP: the image's first-run server answers on the socket, and then shuts down.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=forebay]
      interval: 2s
      retries: 30

  redis:
    image: redis:7
    restart: unless-stopped
    # No job is lost without the append-only file, but fewer run twice after a restart with it.
    command: [redis-server, --appendonly, "yes", --maxmemory-policy, noeviction]
    ports: ["127.0.0.1:${REDIS_PORT:-6379}:6379"]
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 2s
      retries: 30

  migrate:
    <<: *forebay
    command: [migrate]
    depends_on:
      postgres:
        condition: service_healthy

  enqueuer-1:
    <<: *enqueuer
    ports: ["127.0.0.1:${ENQUEUER_1_PORT:-9464}:9464"]

  enqueuer-2:
    <<: *enqueuer
    ports: ["127.0.0.1:${ENQUEUER_2_PORT:-9465}:9464"]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    volumes:
      - ./config/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./config/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus

volumes:
  postgres:
  redis:
  prometheus:
