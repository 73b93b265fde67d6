# The services that the three compose files build on. Not a stack by itself.
x-locked-down: &locked-down
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  tmpfs: [/tmp]

services:
  password:
    <<: *locked-down
    build: {context: .., dockerfile: deploy/Dockerfile, target: aggregator}
    entrypoint:
      - sh
      - -c
      - test -s /secrets/password || python -c 'import secrets; print(secrets.token_hex())' > /secrets/password
    healthcheck: {disable: true}
    network_mode: none
    volumes: [database-password:/secrets]

  database:
    <<: *locked-down
    image: ${RAREFED_POSTGRES_IMAGE:-postgres:17}
    user: postgres
    restart: unless-stopped
    environment:
      POSTGRES_USER: rarefed
      POSTGRES_PASSWORD_FILE: /secrets/password
    volumes: [/run/postgresql, "database:/var/lib/postgresql/data", "database-password:/secrets:ro"]
    networks: [database]

  aggregator:
    <<: *locked-down
    build: {context: .., dockerfile: deploy/Dockerfile, target: aggregator}
    restart: unless-stopped
    environment:
      RAREFED_DATABASE: postgresql://rarefed@database/rarefed
      RAREFED_DATABASE_PASSWORD_FILE: /secrets/password
      # Plain HTTP is published on the host's loopback only.
      RAREFED_HTTP_HOST: 0.0.0.0
      RAREFED_BEHIND_PROXY: "true"
    ports: ["127.0.0.1:${RAREFED_HTTP_PORT:-8000}:8000"]
    volumes: ["aggregator:/state", "database-password:/secrets:ro"]

  node:
    <<: *locked-down
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      target: node
      args: {TORCH: "${RAREFED_TORCH:-}"}
    restart: unless-stopped
    environment:
      RAREFED_JOIN_FILE: /site/invitation
