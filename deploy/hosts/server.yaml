# The server's host:
#   KIT=/path/to/server docker compose -f deploy/hosts/server.yaml up --build --detach
name: fedforget-server

services:
  server:
    image: fedforget-server:0.3.0
    build: {context: ../.., dockerfile: docker/Dockerfile, target: server, args: [EXTRAS]}
    restart: unless-stopped
    init: true
    stop_grace_period: 30s
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    command: [--config, /settings.toml]
    ports: # as they were provisioned
      - ${FLEET_PORT:-9092}:${FLEET_PORT:-9092}
      - ${REQUESTS_PORT:-50551}:${REQUESTS_PORT:-50551}
      - ${CONSOLE_PORT:-50552}:50552 # web-listen, in the settings
    volumes:
      - ${KIT:?set KIT to the server's kit}:/kit:ro
      - ${SETTINGS:-./settings.toml}:/settings.toml:ro
      - state:/state
      - cache:/cache

volumes:
  state:
  cache:
