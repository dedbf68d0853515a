# A site's host. The client publishes no port.
#   KIT=/path/to/kit DATA=/path/to/data docker compose -f deploy/hosts/client.yaml up --build --detach
# With COMPOSE_PROFILES=host it also publishes the model, and serves predictions from that.
name: fedforget-client

services:
  client:
    image: fedforget-client:0.3.0
    build: {context: ../.., dockerfile: docker/Dockerfile, target: client, args: [EXTRAS]}
    restart: unless-stopped
    init: true
    stop_grace_period: 30s
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # And any other settings of this site.
    command: ["trust-server=${TRUST_SERVER:-false}", "publish=${COMPOSE_PROFILES:+/models}"]
    volumes:
      - ${KIT:?set KIT to this client's kit}:/kit:ro
      - ${DATA:?set DATA to this client's data}:/data:ro
      - state:/state
      - cache:/cache
      - models:/models

  host:
    profiles: [host]
    image: fedforget-client:0.3.0
    pull_policy: never # the client's service builds it
    depends_on: [client]
    restart: unless-stopped
    init: true
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    entrypoint: [fedforget, host, /models, --listen, "0.0.0.0:50560", --secrets, /state]
    command: [--name, "${HOST_NAME:-localhost}"]
    healthcheck:
      # Without spaces, at which Podman would split it.
      test: [CMD, python, -c, "__import__('socket').create_connection(('127.0.0.1',50560))"]
    ports: ["${HOST_ADDRESS:-127.0.0.1}:50560:50560"]
    volumes:
      - models:/models:ro
      - host:/state

volumes:
  state:
  cache:
  models:
  host:
