# A site's host. It publishes no port.
#   KIT=/path/to/kit DATA=/path/to/data docker compose -f deploy/hosts/client.yaml up --build --detach
name: fedforget-client

services:
  client:
    image: fedforget-client:0.2.0
    build: {context: ../.., dockerfile: docker/Dockerfile, target: client, args: [EXTRAS]}
    restart: unless-stopped
    init: true
    stop_grace_period: 30s
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    command: ["trust-server=${TRUST_SERVER:-false}"] # and any other settings of this site
    volumes:
      - ${KIT:?set KIT to this client's kit}:/kit:ro
      - ${DATA:?set DATA to this client's data}:/data:ro
      - state:/state
      - cache:/cache

volumes:
  state:
  cache:
