# failwise and Prometheus. Write config/failwise.yaml and .env first: see docs/operations.md.
name: failwise

services:
  failwise:
    build: ..
    restart: unless-stopped
    ports: ["8400:8400"]
    env_file: [.env] # for the backends' keys, which the config reads as ${NAME}
    environment:
      FAILWISE_API_KEYS: ${CLIENT_KEYS:?put it in deploy/.env},${METRICS_KEY:?put it in deploy/.env}
    volumes:
      # The folder, not the file: an editor replaces a file, and a mount of the file would keep the old one.
      - ./config:/etc/failwise:ro
      - state:/var/lib/failwise # without it, a new container would open a daily cap again
    extra_hosts: ["host.docker.internal:host-gateway"]
    stop_grace_period: 70s # answers get 45 s and plugins 15 s
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    logging: {driver: local} # rotates, unlike the default

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"] # it asks for no key
    secrets: [failwise_key]
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    logging: {driver: local}

secrets:
  failwise_key:
    environment: METRICS_KEY

volumes:
  state:
  prometheus:
