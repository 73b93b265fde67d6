# A consortium's coordinator. Sites dial RAREFED_PUBLIC_HOST on port 7443.
#   RAREFED_PUBLIC_HOST=federation.example.org docker compose -f compose.coordinator.yaml up -d --build
name: rarefed-coordinator

services:
  password:
    extends: {file: services.yaml, service: password}

  database:
    extends: {file: services.yaml, service: database}
    depends_on: {password: {condition: service_completed_successfully}}

  aggregator:
    extends: {file: services.yaml, service: aggregator}
    depends_on: [database]
    environment:
      RAREFED_PUBLIC_HOST: ${RAREFED_PUBLIC_HOST:?set it to the name that sites will dial}
    ports: ["7443:7443"]
    networks: [default, database]

networks:
  database: {internal: true}

volumes:
  aggregator:
  database:
  database-password:
