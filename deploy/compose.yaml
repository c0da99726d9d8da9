# Settings and secrets go in .env beside this file. See docs/reference/operations.md.
name: plant-monitor

services:
  monitor:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    init: true
    restart: unless-stopped
    stop_grace_period: 30s
    depends_on:
      postgres:
        condition: service_healthy
    env_file: .env
    environment:
      MONITOR_DB: postgresql://monitor@postgres/monitor
      TZ: ${TZ:?Put the zone of the site in .env, such as TZ=Europe/Berlin}
      FORWARDED_ALLOW_IPS: "*" # only this machine reaches the port, through an address that Docker picks
    ports:
      - 127.0.0.1:8501:8501 # for a TLS proxy on this machine
    volumes:
      - home:/home/monitor
      - backups:/backups
      # - /srv/exports:/exports:ro # a directory to load or watch
    logging:
      driver: local # rotates the log files

  postgres:
    image: postgres:17
    restart: unless-stopped
    shm_size: 256mb
    environment:
      POSTGRES_USER: monitor
      POSTGRES_PASSWORD: ${PGPASSWORD:?Put a password for the database in .env, as PGPASSWORD=...}
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=monitor]
      interval: 5s
      retries: 20
    volumes:
      - postgres:/var/lib/postgresql/data
    logging:
      driver: local

volumes:
  backups:
  home:
  postgres:
