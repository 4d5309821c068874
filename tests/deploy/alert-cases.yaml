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

  - name: one replica pauses once for 10 s, and later runs late all the time
    interval: 1m
    input_series:
      - series: sidecar_event_loop_lag_seconds_sum{namespace="tools", job="edge-sidecar", instance="a"}
        values: 0 10x7 50+40x8 370x5
      - series: sidecar_event_loop_lag_seconds_count{namespace="tools", job="edge-sidecar", instance="a"}
        values: 0+2500x8 21000+1000x8 32000+3000x5
      - series: sidecar_event_loop_lag_seconds_sum{namespace="tools", job="edge-sidecar", instance="b"}
        values: 0+3x24
      - series: sidecar_event_loop_lag_seconds_count{namespace="tools", job="edge-sidecar", instance="b"}
        values: 0+2850x24
    alert_rule_test:
      - {alertname: SidecarEventLoopLagging, eval_time: 7m}
      - alertname: SidecarEventLoopLagging
        eval_time: 16m
        exp_alerts:
          - exp_labels: &warning {namespace: tools, job: edge-sidecar, severity: warning}
            exp_annotations: {summary: "The event loop runs late on 1 of the replicas of edge-sidecar."}
      - {alertname: SidecarEventLoopLagging, eval_time: 21m}

  - name: a short burst is shed, and later a long flood
    interval: 1m
    input_series:
      - series: sidecar_shed_requests_total{namespace="tools", job="edge-sidecar", instance="a", cause="load"}
        values: 0 50x6 150+100x7 850x5
      - series: sidecar_shed_requests_total{namespace="tools", job="edge-sidecar", instance="a", cause="connections"}
        values: 0x22
    alert_rule_test:
      - {alertname: SidecarShedding, eval_time: 6m}
      - alertname: SidecarShedding
        eval_time: 14m
        exp_alerts:
          - exp_labels: {namespace: tools, job: edge-sidecar, cause: load, severity: warning}
            exp_annotations: {summary: "edge-sidecar is overloaded, and refuses requests (load)."}
      - {alertname: SidecarShedding, eval_time: 19m}

  - name: one replica fills with connections, while the fleet as a whole has room
    interval: 1m
    input_series:
      - series: sidecar_open_connections{namespace="tools", job="edge-sidecar", instance="a"}
        values: 700x6 900x6 100
      - series: sidecar_max_connections{namespace="tools", job="edge-sidecar", instance="a"}
        values: 1000x14
      - series: sidecar_open_connections{namespace="tools", job="edge-sidecar", instance="b"}
        values: 10x14
      - series: sidecar_max_connections{namespace="tools", job="edge-sidecar", instance="b"}
        values: 1000x14
    alert_rule_test:
      - {alertname: SidecarConnectionsNearlyUsed, eval_time: 6m}
      - alertname: SidecarConnectionsNearlyUsed
        eval_time: 13m
        exp_alerts:
          - exp_labels: *warning
            exp_annotations: {summary: "Connections are near the limit on 1 of the replicas of edge-sidecar."}
      - {alertname: SidecarConnectionsNearlyUsed, eval_time: 14m}

  - name: bodies fill the buffers for a moment, then for long
    interval: 1m
    input_series:
      - series: sidecar_buffered_bytes{namespace="tools", job="edge-sidecar", instance="a"}
        values: 0 990 0x4 900x6 0
      - series: sidecar_max_buffered_bytes{namespace="tools", job="edge-sidecar", instance="a"}
        values: 1000x14
    alert_rule_test:
      - {alertname: SidecarBuffersNearlyUsed, eval_time: 6m}
      - alertname: SidecarBuffersNearlyUsed
        eval_time: 13m
        exp_alerts:
          - exp_labels: *warning
            exp_annotations: {summary: "Bodies nearly fill maxBufferedBytes on 1 of the replicas of edge-sidecar."}
      - {alertname: SidecarBuffersNearlyUsed, eval_time: 14m}

  - name: a queue empties once, and then never does, though it moves between replicas
    interval: 1m
    input_series:
      - series: sidecar_waiting_calls{namespace="tools", job="edge-sidecar", instance="a"}
        values: 5x9 0 5x9 0x8
      - series: sidecar_waiting_calls{namespace="tools", job="edge-sidecar", instance="b"}
        values: 0x20 7x6 0x1
    alert_rule_test:
      - {alertname: SidecarCallsWaiting, eval_time: 16m}
      - alertname: SidecarCallsWaiting
        eval_time: 27m
        exp_alerts:
          - exp_labels: *warning
            exp_annotations: {summary: "Calls to edge-sidecar keep waiting for a limit, 7 of them now."}
      - {alertname: SidecarCallsWaiting, eval_time: 28m}

  - name: one target loses an endpoint, and another all of them
    interval: 1m
    input_series:
      - series: sidecar_target_endpoints{namespace="tools", job="edge-sidecar", instance="a", kind="mcp", target="wiki", state="unhealthy"}
        values: 0 1x12 0
      - series: sidecar_target_endpoints{namespace="tools", job="edge-sidecar", instance="b", kind="mcp", target="wiki", state="unhealthy"}
        values: 0 1x12 0
      - series: sidecar_target_endpoints{namespace="tools", job="edge-sidecar", instance="a", kind="mcp", target="wiki", state="healthy"}
        values: 3 2x12 3
      - series: sidecar_target_healthy{namespace="tools", job="edge-sidecar", instance="a", kind="mcp", target="wiki"}
        values: 1x14
      - series: sidecar_target_endpoints{namespace="tools", job="edge-sidecar", instance="a", kind="mcp", target="dead", state="unhealthy"}
        values: 2x14
      - series: sidecar_target_healthy{namespace="tools", job="edge-sidecar", instance="a", kind="mcp", target="dead"}
        values: 0x14
    alert_rule_test:
      - {alertname: SidecarEndpointsDown, eval_time: 9m}
      - alertname: SidecarEndpointsDown
        eval_time: 12m
        exp_alerts:
          - exp_labels: {<<: *warning, kind: mcp, target: wiki}
            exp_annotations: {summary: "The target mcp/wiki has lost 1 of its endpoints."}
      - {alertname: SidecarEndpointsDown, eval_time: 14m}

  - name: a tool's block outlasts a day and is lifted, while a key's stays
    interval: 1m
    input_series:
      - series: sidecar_oldest_block_age_seconds{namespace="tools", job="edge-sidecar", instance="a", subject="tool"}
        values: 86280+60x4 0
      - series: sidecar_oldest_block_age_seconds{namespace="tools", job="edge-sidecar", instance="a", subject="key"}
        values: 900000+60x5
    alert_rule_test:
      - {alertname: SidecarBlockLeftInForce, eval_time: 1m}
      - alertname: SidecarBlockLeftInForce
        eval_time: 4m
        exp_alerts:
          - exp_labels: {<<: *warning, subject: tool}
            exp_annotations: {summary: "A tool of edge-sidecar has been blocked for over a day, with no expiry."}
      - {alertname: SidecarBlockLeftInForce, eval_time: 5m}

  - name: one replica cannot read the records, and another has no Redis at all
    interval: 1m
    input_series:
      - series: sidecar_records_in_sync{namespace="tools", job="edge-sidecar", instance="a"}
        values: 1 0x4 1
      - series: sidecar_store_up{namespace="tools", job="edge-sidecar", instance="a"}
        values: 1x6
      - series: sidecar_records_in_sync{namespace="tools", job="edge-sidecar", instance="b"}
        values: 0x6
      - series: sidecar_store_up{namespace="tools", job="edge-sidecar", instance="b"}
        values: 0x6
    alert_rule_test:
      - {alertname: SidecarRecordsOutOfSync, eval_time: 2m}
      - alertname: SidecarRecordsOutOfSync
        eval_time: 4m
        exp_alerts:
          - exp_labels: *critical
            exp_annotations: {summary: "New keys and blocks do not reach 1 of the replicas of edge-sidecar."}
      - {alertname: SidecarRecordsOutOfSync, eval_time: 6m}

  - name: the keys nearly fill their collection
    interval: 1m
    input_series:
      - series: sidecar_records_used_ratio{namespace="tools", job="edge-sidecar", instance="a", collection="keys"}
        values: 0.8x6 0.95x6 0.5
      - series: sidecar_records_used_ratio{namespace="tools", job="edge-sidecar", instance="b", collection="keys"}
        values: 0.8x6 0.95x6 0.5
    alert_rule_test:
      - {alertname: SidecarRecordsNearlyFull, eval_time: 6m}
      - alertname: SidecarRecordsNearlyFull
        eval_time: 13m
        exp_alerts:
          - exp_labels: {<<: *warning, collection: keys}
            exp_annotations: {summary: "The collection keys is 95% full."}
      - {alertname: SidecarRecordsNearlyFull, eval_time: 14m}

  - name: a collection refuses one write
    interval: 1m
    input_series:
      - series: sidecar_records_full_total{namespace="tools", job="edge-sidecar", instance="a", collection="a2a-tasks"}
        values: 0x3 1x12
      - series: sidecar_records_full_total{namespace="tools", job="edge-sidecar", instance="a", collection="keys"}
        values: 4x16
    alert_rule_test:
      - {alertname: SidecarRecordsFull, eval_time: 3m}
      - alertname: SidecarRecordsFull
        eval_time: 5m
        exp_alerts:
          - exp_labels: {<<: *warning, collection: a2a-tasks}
            exp_annotations: {summary: "The collection a2a-tasks is full, and refuses new records."}
      - {alertname: SidecarRecordsFull, eval_time: 16m}

  - name: an unsigned record is read twice and removed, while newer ones stay
    interval: 1m
    input_series:
      - series: sidecar_records_ignored_total{namespace="tools", job="edge-sidecar", instance="a", problem="unauthenticated"}
        values: 0x3 1x4 2x16
      - series: sidecar_records_ignored_total{namespace="tools", job="edge-sidecar", instance="a", problem="newer"}
        values: 0+1x25
    alert_rule_test:
      - {alertname: SidecarRecordsIgnored, eval_time: 3m}
      - alertname: SidecarRecordsIgnored
        eval_time: 8m
        exp_alerts:
          - exp_labels: {<<: *warning, problem: unauthenticated}
            exp_annotations: {summary: "edge-sidecar ignores stored records that are unauthenticated."}
      - {alertname: SidecarRecordsIgnored, eval_time: 25m}

  - name: one replica cannot subscribe, and another has no Redis at all
    interval: 1m
    input_series:
      - series: sidecar_bus_up{namespace="tools", job="edge-sidecar", instance="a"}
        values: 1 0x7 1
      - series: sidecar_store_up{namespace="tools", job="edge-sidecar", instance="a"}
        values: 1x9
      - series: sidecar_bus_up{namespace="tools", job="edge-sidecar", instance="b"}
        values: 0x9
      - series: sidecar_store_up{namespace="tools", job="edge-sidecar", instance="b"}
        values: 0x9
    alert_rule_test:
      - {alertname: SidecarBusDown, eval_time: 5m}
      - alertname: SidecarBusDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: *warning
            exp_annotations: {summary: "Messages between replicas do not reach 1 of those of edge-sidecar."}
      - {alertname: SidecarBusDown, eval_time: 9m}

  - name: the audit drops calls once
    interval: 1m
    input_series:
      - series: sidecar_audit_dropped_calls_total{namespace="tools", job="edge-sidecar", instance="a"}
        values: 0x3 250x12
    alert_rule_test:
      - {alertname: SidecarAuditLosingCalls, eval_time: 3m}
      - alertname: SidecarAuditLosingCalls
        eval_time: 5m
        exp_alerts:
          - exp_labels: *warning
            exp_annotations: {summary: "Some calls to edge-sidecar are missing from the record of calls."}
      - {alertname: SidecarAuditLosingCalls, eval_time: 16m}

  - name: two replicas together near a server's maxProcesses
    interval: 1m
    input_series:
      - series: sidecar_user_processes{namespace="tools", job="edge-sidecar", instance="a", target="browser"}
        values: 10x24
      - series: sidecar_user_processes{namespace="tools", job="edge-sidecar", instance="b", target="browser"}
        values: 5x11 9x11 2
      - series: sidecar_max_user_processes{namespace="tools", job="edge-sidecar", instance="a", target="browser"}
        values: 20x24
      - series: sidecar_max_user_processes{namespace="tools", job="edge-sidecar", instance="b", target="browser"}
        values: 20x24
    alert_rule_test:
      - {alertname: SidecarUserProcessesNearlyUsed, eval_time: 11m}
      - alertname: SidecarUserProcessesNearlyUsed
        eval_time: 23m
        exp_alerts:
          - exp_labels: {<<: *warning, target: browser}
            exp_annotations: {summary: "The server browser runs 95% of its maxProcesses."}
      - {alertname: SidecarUserProcessesNearlyUsed, eval_time: 24m}

  # These share one case, since promtool evaluates every rule at every minute of each.
  - name: sign-in, accounts, rules, hooks, pins and approvals
    interval: 1m
    input_series:
      # The provider fails once, then for a while; its refusals of users do not count.
      - series: sidecar_sign_in_events_total{namespace="tools", job="edge-sidecar", event="provider_failed"}
        values: 0 1x13 2+1x5 7x15
      - series: sidecar_sign_in_events_total{namespace="tools", job="edge-sidecar", event="provider_refused"}
        values: 0+5x35
      # A refresh token is replayed once.
      - series: sidecar_sign_in_events_total{namespace="tools", job="edge-sidecar", event="token_replayed"}
        values: 0x3 1x20
      - series: sidecar_sign_in_events_total{namespace="tools", job="edge-sidecar", event="refreshed"}
        values: 0+5x24
      # An issuer fails once, then for long; users' revoked grants do not count.
      - series: sidecar_token_requests_total{namespace="tools", job="edge-sidecar", target="tracker", result="unavailable"}
        values: 0 1x8 2+1x8 10x8
      - series: sidecar_token_requests_total{namespace="tools", job="edge-sidecar", target="tracker", result="user_refused"}
        values: 0+5x28
      # Connecting fails once, then again and again; users who decline do not count.
      - series: sidecar_account_events_total{namespace="tools", job="edge-sidecar", event="connect_failed"}
        values: 0 1x5 2 3 4x20
      - series: sidecar_account_events_total{namespace="tools", job="edge-sidecar", event="not_granted"}
        values: 0+1x30
      # A rotation of the key is left half done.
      - series: sidecar_records_with_old_key{namespace="tools", job="edge-sidecar", instance="a"}
        values: 3x65 0
      - series: sidecar_records_with_old_key{namespace="tools", job="edge-sidecar", instance="b"}
        values: 3x65 0
      # A condition fails for one call, then for many.
      - series: sidecar_rule_errors_total{namespace="tools", job="edge-sidecar", rule="rules[1]"}
        values: 0 1x18 2+1x20 22x8
      # A hook fails now and then, and later for half of its requests.
      - series: sidecar_hook_requests_total{namespace="tools", job="edge-sidecar", hook="hooks[0]", result="failed"}
        values: 0+1x9 109+100x11 1209x8
      - series: sidecar_hook_requests_total{namespace="tools", job="edge-sidecar", hook="hooks[0]", result="deny"}
        values: 0+100x31
      # A new replica has seen a changed tool before its first scrape, and then the pin is updated.
      - series: sidecar_changed_tools_total{namespace="tools", job="edge-sidecar", instance="a", target="files"}
        values: _x70 2x9 0
      - series: sidecar_changed_tools_total{namespace="tools", job="edge-sidecar", instance="b", target="mail"}
        values: 0 4x85
      # One notice to the approvers is lost.
      - series: sidecar_approval_events_total{namespace="tools", job="edge-sidecar", event="not_notified"}
        values: 0x3 1x20
      - series: sidecar_approval_events_total{namespace="tools", job="edge-sidecar", event="denied"}
        values: 0+1x24
    alert_rule_test:
      - {alertname: SidecarSignInFailing, eval_time: 8m}
      - alertname: SidecarSignInFailing
        eval_time: 19m
        exp_alerts:
          - exp_labels: *critical
            exp_annotations: {summary: "The sign-in provider of edge-sidecar is failing."}
      - {alertname: SidecarSignInFailing, eval_time: 32m}
      - {alertname: SidecarRefreshTokenReplayed, eval_time: 3m}
      - alertname: SidecarRefreshTokenReplayed
        eval_time: 5m
        exp_alerts:
          - exp_labels: *warning
            exp_annotations: {summary: "A spent refresh token was sent to edge-sidecar, which ended its sign-in."}
      - {alertname: SidecarRefreshTokenReplayed, eval_time: 21m}
      - {alertname: SidecarIssuerFailing, eval_time: 6m}
      - alertname: SidecarIssuerFailing
        eval_time: 17m
        exp_alerts:
          - exp_labels: {<<: *warning, target: tracker, result: unavailable}
            exp_annotations: {summary: "The issuer of tracker gives no tokens (unavailable)."}
      - {alertname: SidecarIssuerFailing, eval_time: 25m}
      - {alertname: SidecarConnectFailing, eval_time: 5m}
      - alertname: SidecarConnectFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {<<: *warning, event: connect_failed}
            exp_annotations: {summary: "Users of edge-sidecar cannot connect an account (connect_failed)."}
      - {alertname: SidecarConnectFailing, eval_time: 26m}
      - {alertname: SidecarOldKeyNeeded, eval_time: 30m}
      - alertname: SidecarOldKeyNeeded
        eval_time: 62m
        exp_alerts:
          - exp_labels: *warning
            exp_annotations: {summary: "An old encryptionKey is still needed by 3 of the records of edge-sidecar."}
      - {alertname: SidecarOldKeyNeeded, eval_time: 66m}
      - {alertname: SidecarRuleUndecided, eval_time: 17m}
      - alertname: SidecarRuleUndecided
        eval_time: 38m
        exp_alerts:
          - exp_labels: {<<: *warning, rule: "rules[1]"}
            exp_annotations: {summary: "The condition of rules[1] keeps failing, so it stops calls that it may not mean to."}
      - {alertname: SidecarRuleUndecided, eval_time: 47m}
      - {alertname: SidecarHookFailing, eval_time: 8m}
      - alertname: SidecarHookFailing
        eval_time: 19m
        exp_alerts:
          - exp_labels: {<<: *critical, hook: "hooks[0]"}
            exp_annotations: {summary: "50% of the requests to hooks[0] fail."}
      - {alertname: SidecarHookFailing, eval_time: 28m}
      - {alertname: SidecarToolChanged, eval_time: 65m}
      - alertname: SidecarToolChanged
        eval_time: 75m
        exp_alerts:
          - exp_labels: {<<: *warning, target: files}
            exp_annotations: {summary: "The server files lists a tool that is new or differs from its pin."}
      - {alertname: SidecarToolChanged, eval_time: 80m}
      - {alertname: SidecarApproversNotTold, eval_time: 3m}
      - alertname: SidecarApproversNotTold
        eval_time: 5m
        exp_alerts:
          - exp_labels: *warning
            exp_annotations: {summary: "A request for approval at edge-sidecar did not reach approvals.notifyUrl."}
      - {alertname: SidecarApproversNotTold, eval_time: 21m}
