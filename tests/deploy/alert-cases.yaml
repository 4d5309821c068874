# For `promtool test rules`. Each alert stays quiet, fires and clears. Samples are a minute apart.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: every replica goes away, while another fleet stays
    interval: 1m
    input_series:
      - {series: 'sidecar_build_info{namespace="tools", job="edge-sidecar", instance="a"}', values: 1 1 stale _x7 1x5}
      - {series: 'sidecar_build_info{namespace="tools", job="edge-sidecar", instance="b"}', values: 1x4 stale}
      - {series: 'sidecar_build_info{namespace="tools", job="other", instance="c"}', values: 1x15}
    alert_rule_test:
      - {alertname: SidecarDown, eval_time: 4m}
      - alertname: SidecarDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: &critical {namespace: tools, job: edge-sidecar, severity: critical}
            exp_annotations: {summary: No replica of edge-sidecar answers scrapes.}
      - {alertname: SidecarDown, eval_time: 10m}

  - name: one replica loses Redis for a moment, then for long
    interval: 1m
    input_series:
      - {series: 'sidecar_store_up{namespace="tools", job="edge-sidecar", instance="a"}', values: 1 0 1 0x4 1x2}
      - {series: 'sidecar_store_up{namespace="tools", job="edge-sidecar", instance="b"}', values: 1x10}
    alert_rule_test:
      - {alertname: SidecarStoreDown, eval_time: 1m}
      - alertname: SidecarStoreDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: *critical
            exp_annotations: {summary: Redis is out of reach for 1 of the replicas of edge-sidecar.}
      - {alertname: SidecarStoreDown, eval_time: 8m}

  - name: a target fails, which both replicas report, while its namesake in another fleet is healthy
    interval: 1m
    input_series:
      - series: sidecar_target_healthy{namespace="tools", job="edge-sidecar", instance="a", kind="mcp", target="search"}
        values: 1 0x7 1x2
      - series: sidecar_target_healthy{namespace="tools", job="edge-sidecar", instance="b", kind="mcp", target="search"}
        values: 1 0x7 1x2
      - series: sidecar_target_healthy{namespace="test", job="edge-sidecar", instance="c", kind="mcp", target="search"}
        values: 1x11
    alert_rule_test:
      - {alertname: SidecarTargetUnhealthy, eval_time: 3m}
      - alertname: SidecarTargetUnhealthy
        eval_time: 7m
        exp_alerts:
          - exp_labels: &search {namespace: tools, job: edge-sidecar, kind: mcp, target: search, severity: warning}
            exp_annotations: {summary: The target mcp/search keeps failing.}
      - {alertname: SidecarTargetUnhealthy, eval_time: 9m}

  - name: a breaker goes back and forth between open and half open
    interval: 1m
    input_series:
      - series: sidecar_breaker_state{namespace="tools", job="edge-sidecar", instance="a", kind="mcp", target="search"}
        values: 0 2 1 2 1 0
    alert_rule_test:
      - {alertname: SidecarBreakerOpen, eval_time: 1m}
      - alertname: SidecarBreakerOpen
        eval_time: 4m
        exp_alerts:
          - exp_labels: *search
            exp_annotations: {summary: The breaker of mcp/search is refusing requests.}
      - {alertname: SidecarBreakerOpen, eval_time: 5m}

  - name: failures and 5xx refusals count once each; a caller's 429 and an idle target do not count
    interval: 1m
    input_series:
      - series: sidecar_requests_total{namespace="tools", job="edge-sidecar", kind="mcp", target="search", status="200", outcome="ok"}
        values: 0+60x25
      - series: sidecar_requests_total{namespace="tools", job="edge-sidecar", kind="mcp", target="search", status="429", outcome="refused"}
        values: 0+20x25
      - series: sidecar_requests_total{namespace="tools", job="edge-sidecar", kind="mcp", target="search", status="502", outcome="upstream_error"}
        values: 0+10x12 120x12
      - series: sidecar_requests_total{namespace="tools", job="edge-sidecar", kind="mcp", target="search", status="200", outcome="upstream_error"}
        values: 0+5x12 60x12
      - series: sidecar_requests_total{namespace="tools", job="edge-sidecar", kind="mcp", target="search", status="503", outcome="refused"}
        values: 0+5x12 60x12
      - series: sidecar_requests_total{namespace="tools", job="edge-sidecar", kind="mcp", target="idle", status="502", outcome="upstream_error"}
        values: 0+1x25
    alert_rule_test:
      - {alertname: SidecarErrorRatioHigh, eval_time: 3m}
      - alertname: SidecarErrorRatioHigh
        eval_time: 10m
        exp_alerts:
          - exp_labels: *search
            exp_annotations: {summary: 20% of the requests to mcp/search fail.}
      - {alertname: SidecarErrorRatioHigh, eval_time: 20m}

  - name: a day's limit fills and turns; two replicas do not double it, and a minute's is left alone
    interval: 1m
    input_series:
      - series: sidecar_limit_used_ratio{namespace="tools", job="edge-sidecar", instance="a", scope="group", name="research", window="day"}
        values: 0.6x6 0.95x6 0
      - series: sidecar_limit_used_ratio{namespace="tools", job="edge-sidecar", instance="b", scope="group", name="research", window="day"}
        values: 0.6x6 0.95x6 0
      - series: sidecar_limit_used_ratio{namespace="tools", job="edge-sidecar", instance="a", scope="group", name="research", window="minute"}
        values: 1x14
    alert_rule_test:
      - {alertname: SidecarLimitNearlyUsed, eval_time: 6m}
      - alertname: SidecarLimitNearlyUsed
        eval_time: 13m
        exp_alerts:
          - exp_labels: {namespace: tools, job: edge-sidecar, scope: group, name: research, window: day, severity: warning}
            exp_annotations: {summary: group research has used 95% of its limit (day).}
      - {alertname: SidecarLimitNearlyUsed, eval_time: 14m}

  - name: a bad file keeps the alert firing until a good one is loaded
    interval: 1m
    input_series:
      - series: sidecar_config_last_reload_successful{namespace="tools", job="edge-sidecar", instance="a"}
        values: 1 0 1 0x6 1
    alert_rule_test:
      - {alertname: SidecarReloadFailed, eval_time: 1m}
      - alertname: SidecarReloadFailed
        eval_time: 9m
        exp_alerts:
          - exp_labels: {namespace: tools, job: edge-sidecar, severity: warning}
            exp_annotations: {summary: The configuration was refused by 1 of the replicas of edge-sidecar.}
      - {alertname: SidecarReloadFailed, eval_time: 10m}
