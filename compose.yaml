# Redis and PostgreSQL for the sample, instead of the private servers that `npm start` brings:
#
#   docker compose up --wait
#   REDIS_URL=redis://127.0.0.1:16379 DATABASE_URL=postgres://sample:sample@127.0.0.1:15432/sample npm start
#   docker compose down --volumes
#
# The ports are not the usual ones, so that they do not clash with servers that the host already runs.
name: nestjs-locked

services:
  redis:
    image: redis:8
    ports: ['127.0.0.1:16379:6379']
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 1s
      retries: 30

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: sample
      POSTGRES_PASSWORD: sample
      POSTGRES_DB: sample
    ports: ['127.0.0.1:15432:5432']
    healthcheck:
      # Over TCP, because the image's first, temporary server listens on a socket only.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=sample]
      interval: 1s
      retries: 30
