# A node, two workers and PostgreSQL. docs/it/install.md says what to put into deploy/site/.
name: contourd

x-contourd: &contourd
  build: {context: .., dockerfile: deploy/Dockerfile}
  restart: unless-stopped
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 30s
  environment:
    PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
    TZ: ${TZ:-UTC}  # such as Europe/Berlin, for the times shown and the day's summary
  volumes:
    - data:/var/lib/contourd
    - ./site:/etc/contourd:ro

services:
  node:
    <<: *contourd
    command: [serve]
    ports: ["11112:11112", "8443:8443"]
    depends_on:
      database: {condition: service_healthy}

  worker:
    <<: *contourd
    command: [worker]
    deploy: {replicas: 2}
    depends_on: [node]

  database:
    image: postgres:15-bookworm
    restart: unless-stopped
    environment:
      POSTGRES_USER: contourd
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, contourd]
      interval: 5s
      retries: 12

volumes:
  data:
  database:
