# export IBEX_CONTEXT_GRPC_SERVICE_TOKEN=$(openssl rand -hex 32)
# docker compose --file deploy/compose.yaml up --build
name: ibex-context
services:
  context:
    build: ..
    image: ibex-context
    environment:
      IBEX_CONTEXT_GRPC_SERVICE_TOKEN: ${IBEX_CONTEXT_GRPC_SERVICE_TOKEN:?set a service token}
      IBEX_CONTEXT_WORKERS: "2" # mem_limit is for two
      IBEX_CONTEXT_METRICS_ADDR: 0.0.0.0:9093
      IBEX_CONTEXT_ROUTES_FILE: /etc/ibex-context/routes.toml
      IBEX_CONTEXT_JOURNAL_URL: redis://journal:6379
    networks: [default, journal]
    depends_on: [journal]
    volumes:
      - ./envoy:/etc/ibex-context:ro # the folder, since an editor may replace the file
    ports:
      - 127.0.0.1:9092:9092
      - 127.0.0.1:9093:9093
    read_only: true
    cap_drop: [ALL]
    security_opt: [no-new-privileges:true]
    mem_limit: 1536m
    restart: unless-stopped
    stop_grace_period: 15s
  journal: # it holds users' memories, so only the server can reach it, and it saves nothing
    image: valkey/valkey:9-alpine
    command: [valkey-server, --save, "", --maxmemory, 256mb, --maxmemory-policy, allkeys-lru]
    networks: [journal]
    user: valkey
    read_only: true
    cap_drop: [ALL]
    security_opt: [no-new-privileges:true]
    mem_limit: 384m
    restart: unless-stopped
  envoy:
    image: envoyproxy/envoy:v1.40-latest
    entrypoint: # Envoy sends the first of the tokens, without the white space around it
      - sh
      - -c
      - >-
        set -f; set -- $${IBEX_CONTEXT_GRPC_SERVICE_TOKEN%%,*}; IBEX_CONTEXT_GRPC_SERVICE_TOKEN="$$*"
        exec envoy --config-path /etc/envoy/envoy.yaml --disable-hot-restart
    user: envoy
    environment:
      IBEX_CONTEXT_GRPC_SERVICE_TOKEN: ${IBEX_CONTEXT_GRPC_SERVICE_TOKEN:?set a service token}
    volumes:
      - ./envoy/envoy.yaml:/etc/envoy/envoy.yaml:ro
    ports:
      - 127.0.0.1:10000:10000
    depends_on:
      context: { condition: service_healthy }
    read_only: true
    cap_drop: [ALL]
    security_opt: [no-new-privileges:true]
    restart: unless-stopped
networks:
  journal: { internal: true }
