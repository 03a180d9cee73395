# One node, with PostgreSQL and RabbitMQ. docs/installing.md says how to start it.
name: orchestrator

services:
  orchestrator:
    build: ..
    init: true
    restart: unless-stopped
    # It outlasts --drain. A kill would leave the calls in flight unknown.
    stop_grace_period: 80s
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    environment:
      ORCHESTRATOR_DB: postgresql://orchestrator@postgres/orchestrator
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it to a password for the store}
      ORCHESTRATOR_BROKER: amqp://orchestrator:${RABBITMQ_PASSWORD:?set it to a password of letters and digits}@rabbitmq/
    ports:
      - 127.0.0.1:8080:8080
    volumes:
      # A folder, since a mount of one file does not follow an editor that replaces it.
      - ${JOBS_FOLDER:?set it to the absolute path of the folder that holds config/}:/etc/orchestrator:ro
      - orchestrator:/var/lib/orchestrator
    depends_on:
      postgres: {condition: service_healthy}
      rabbitmq: {condition: service_healthy}

  postgres:
    image: postgres:17
    user: postgres
    restart: unless-stopped
    stop_grace_period: 60s
    environment:
      POSTGRES_USER: orchestrator
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to a password for the store}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, since the server that sets up a new database listens on its socket alone.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, orchestrator]
      interval: 5s
      start_period: 60s

  rabbitmq:
    image: rabbitmq:4
    user: rabbitmq
    # Its data is filed under its host's name. Under a new one, the waiting messages would be gone.
    hostname: rabbitmq
    restart: unless-stopped
    stop_grace_period: 60s
    environment:
      RABBITMQ_DEFAULT_USER: orchestrator
      RABBITMQ_DEFAULT_PASS: ${RABBITMQ_PASSWORD:?set it to a password of letters and digits}
    ports:
      - 127.0.0.1:5672:5672
    volumes:
      - rabbitmq:/var/lib/rabbitmq
    healthcheck:
      test: [CMD, rabbitmq-diagnostics, --quiet, check_port_listener, "5672"]
      interval: 10s
      timeout: 10s
      start_period: 60s

volumes:
  orchestrator:
  postgres:
  rabbitmq:
