global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  # Each replica by itself, never through a load balancer. One job is one fleet.
  - job_name: sidecar
    static_configs:
      - targets: ["gateway-1:9090", "gateway-2:9090"]
        labels: {namespace: compose}
