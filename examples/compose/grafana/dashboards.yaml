apiVersion: 1
providers:
  - name: sidecar
    type: file
    options: {path: /etc/grafana/dashboards}
