name: tabq

services:
  redis:
    image: redis:8-alpine
    user: redis
    entrypoint: [sh, /start-redis.sh]
    volumes:
      - tables:/data
      - ./docker/start-redis.sh:/start-redis.sh:ro
    healthcheck:
      # While Redis loads its data, redis-cli prints an error and still exits with 0.
      test: redis-cli ping | grep -q PONG
      interval: 2s
      start_period: 5m
    restart: unless-stopped

  tabq:
    build: &build
      context: .
      args:
        - BASE_IMAGE
    environment:
      TABQ_REDIS_URL: redis://redis:6379
      TABQ_TOKEN: ${TABQ_TOKEN:-}
      TABQ_READ_TOKEN: ${TABQ_READ_TOKEN:-}
      # Safe only because the port is published on 127.0.0.1. A token, when set, is still required of callers.
      TABQ_NO_AUTH: "true"
      TABQ_ALLOW_HOSTS: tabq
      TABQ_ALLOW_ORIGINS: ${TABQ_ALLOW_ORIGINS:-}
    ports:
      - 127.0.0.1:${TABQ_PORT:-8700}:8700
    depends_on:
      redis:
        condition: service_healthy
    restart: unless-stopped

  demo:
    profiles: [demo]
    build: *build
    command: [tabq, demo, --url, "http://tabq:8700"]
    environment:
      TABQ_TOKEN: ${TABQ_TOKEN:-}
    healthcheck:
      disable: true
    depends_on:
      tabq:
        condition: service_healthy

volumes:
  tables:
