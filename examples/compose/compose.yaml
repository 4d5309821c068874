# Two gateways on one Redis in front of the example MCP server, with Prometheus and Grafana.
# For trying things out: the keys are public, so every port is published on loopback only.
#
#   docker compose --file examples/compose/compose.yaml up --build
name: sidecar

x-gateway: &gateway
  build: ../..
  command: [serve, --config, /etc/sidecar/sidecar.yaml]
  # The directory and not the file, so that an edit is seen and reloaded.
  volumes: ["./gateway:/etc/sidecar:ro"]
  read_only: true
  stop_grace_period: 45s
  depends_on: [redis, weather]

services:
  gateway-1:
    <<: *gateway
    ports: ["127.0.0.1:8081:8080"]

  gateway-2:
    <<: *gateway
    ports: ["127.0.0.1:8082:8080"]

  redis:
    image: docker.io/library/redis:7.2-alpine

  weather:
    build:
      context: ../..
      args: {EXTRAS: check} # This extra has the MCP SDK.
    entrypoint: [python, -c]
    command:
      - >-
        from mcp_server import server;
        server.run("streamable-http", host="0.0.0.0", port=8101, stateless_http=True)
    working_dir: /example
    volumes: ["../mcp_server.py:/example/mcp_server.py:ro"]
    init: true

  prometheus:
    image: docker.io/prom/prometheus:v3.5.0
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../../deploy/helm/sidecar/files/alerts.yaml:/etc/prometheus/alerts.yaml:ro
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: docker.io/grafana/grafana:11.6.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/sidecar-fleet.json
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/prometheus.yaml:ro
      - ./grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/sidecar.yaml:ro
      - ../../grafana/dashboards:/etc/grafana/dashboards:ro
    ports: ["127.0.0.1:3000:3000"]
