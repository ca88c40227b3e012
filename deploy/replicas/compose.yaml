# Two replicas, their shared state, and nginx in front. Write ../config/failwise.yaml and .env first: see
# docs/replicas.md.
name: failwise-replicas

x-replica: &replica
  build: ../..
  restart: unless-stopped
  env_file: [.env]
  environment:
    FAILWISE_API_KEYS: ${CLIENT_KEYS:?put it in deploy/replicas/.env}
    STATE_URL: valkey://:${STATE_PASSWORD:?put it in deploy/replicas/.env}@valkey:6379
  volumes: ["../config:/etc/failwise:ro"]
  extra_hosts: ["host.docker.internal:host-gateway"]
  stop_grace_period: 70s # answers get 45 s and plugins 15 s
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  logging: {driver: local}

services:
  failwise-1: *replica
  failwise-2: *replica

  valkey:
    image: valkey/valkey:8
    restart: unless-stopped
    # It saves to disk, since a daily cap and stored responses must outlive its restart.
    command: [valkey-server, --appendonly, "yes", --maxmemory, 1gb, --maxmemory-policy, allkeys-lru, --requirepass, "${STATE_PASSWORD}"]
    volumes: ["state:/data"]
    logging: {driver: local}

  nginx:
    image: nginx:stable
    restart: unless-stopped
    depends_on: [failwise-1, failwise-2]
    ports: ["8400:8400"]
    volumes: ["./nginx.conf:/etc/nginx/nginx.conf:ro"]
    stop_grace_period: 70s
    logging: {driver: local}

volumes:
  state:
