# The demo: PostgreSQL, the aggregator, and four sites with made-up rows that enrol themselves.
#   docker compose up --build
name: rarefed

# Docker hands its own proxy to every container, and the aggregator is not behind that.
x-no-proxy: &no-proxy {no_proxy: aggregator, NO_PROXY: aggregator}

services:
  password:
    extends: {file: services.yaml, service: password}

  database:
    extends: {file: services.yaml, service: database}
    depends_on: {password: {condition: service_completed_successfully}}

  aggregator:
    extends: {file: services.yaml, service: aggregator}
    depends_on: [database]
    environment: {RAREFED_PUBLIC_HOST: aggregator}
    networks: [default, database, site-1, site-2, site-3, site-4]

  setup:
    build: {context: .., dockerfile: deploy/Dockerfile, target: demo-setup}
    read_only: true
    cap_drop: [ALL]
    tmpfs: [/tmp]
    depends_on: [aggregator]
    environment: *no-proxy
    volumes:
      - aggregator:/state:ro
      - site-1:/sites/site-1
      - site-2:/sites/site-2
      - site-3:/sites/site-3
      - site-4:/sites/site-4

  # Each node has its own files and its own network, which it shares with the aggregator alone.
  site-1:
    extends: {file: services.yaml, service: node}
    depends_on: {setup: {condition: service_completed_successfully}}
    volumes: ["site-1:/site:ro", "site-1-state:/state"]
    environment: *no-proxy
    networks: [site-1]

  site-2:
    extends: {file: services.yaml, service: node}
    depends_on: {setup: {condition: service_completed_successfully}}
    volumes: ["site-2:/site:ro", "site-2-state:/state"]
    environment: *no-proxy
    networks: [site-2]

  site-3:
    extends: {file: services.yaml, service: node}
    depends_on: {setup: {condition: service_completed_successfully}}
    volumes: ["site-3:/site:ro", "site-3-state:/state"]
    environment: *no-proxy
    networks: [site-3]

  site-4:
    extends: {file: services.yaml, service: node}
    depends_on: {setup: {condition: service_completed_successfully}}
    volumes: ["site-4:/site:ro", "site-4-state:/state"]
    environment: *no-proxy
    networks: [site-4]

networks:
  database: {internal: true}
  site-1: {internal: true}
  site-2: {internal: true}
  site-3: {internal: true}
  site-4: {internal: true}

volumes:
  aggregator:
  database:
  database-password:
  site-1:
  site-1-state:
  site-2:
  site-2-state:
  site-3:
  site-3-state:
  site-4:
  site-4-state:
