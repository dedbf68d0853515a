# A whole federation on one machine, on the built-in digits and their made-up writers:
#   docker compose -f deploy/local/compose.yaml up --build
# Each party has its own volumes, and only the console's port is published, on loopback.
name: fedforget-local

x-party: &party
  restart: unless-stopped
  init: true
  stop_grace_period: 30s
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    prepare: {condition: service_completed_successfully}

x-client: &client
  <<: *party
  image: fedforget-client:0.3.0
  command: [trust-server=true] # one person runs all parties, and noise would swamp so few people

# One service builds each image: two builds of one tag at the same time can collide.
services:
  prepare:
    image: fedforget-server:0.3.0
    build: {context: ../.., dockerfile: docker/Dockerfile, target: server}
    user: root # to hand the new volumes to the parties' user
    network_mode: none
    entrypoint: [python, /prepare.py, /volumes, "10001"]
    healthcheck: {disable: true}
    volumes:
      - ./prepare.py:/prepare.py:ro
      - authority:/volumes/kits/authority
      - server-kit:/volumes/kits/server
      - operator-kit:/volumes/kits/operator
      - north-kit:/volumes/kits/clients/north
      - south-kit:/volumes/kits/clients/south
      - north-data:/volumes/data/north
      - south-data:/volumes/data/south

  server:
    <<: *party
    image: fedforget-server:0.3.0
    pull_policy: never
    command: [image-size=8, "web-listen=0.0.0.0:50552"]
    ports: ["127.0.0.1:50552:50552"]
    volumes: ["server-kit:/kit:ro", "operator-kit:/operator:ro", "server-state:/state"]

  north:
    <<: *client
    build: {context: ../.., dockerfile: docker/Dockerfile, target: client}
    volumes: ["north-kit:/kit:ro", "north-data:/data:ro", "north-state:/state"]

  south:
    <<: *client
    pull_policy: never
    volumes: ["south-kit:/kit:ro", "south-data:/data:ro", "south-state:/state"]

volumes:
  authority:
  server-kit:
  server-state:
  operator-kit:
  north-kit:
  north-data:
  north-state:
  south-kit:
  south-data:
  south-state:
