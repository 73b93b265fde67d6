# One hospital. RAREFED_SITE is a folder with site.yaml, the table it names, and a file `invitation`.
#   RAREFED_SITE=/srv/rarefed docker compose -f compose.site.yaml up -d --build
name: rarefed-site

services:
  node:
    extends: {file: services.yaml, service: node}
    environment:
      RAREFED_PROXY:
      RAREFED_SOURCE_PASSWORD:
      # The operator's page is published on the host's loopback only.
      RAREFED_HTTP_HOST: 0.0.0.0
      RAREFED_BEHIND_PROXY: "true"
    ports: ["127.0.0.1:${RAREFED_HTTP_PORT:-8001}:8001"]
    volumes:
      - ${RAREFED_SITE:?set it to the folder with site.yaml}:/site:ro
      - state:/state

volumes:
  state:
