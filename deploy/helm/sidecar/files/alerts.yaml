# A plain Prometheus rule file. docs/runbook.md has an entry for each alert.
# A fleet is a namespace and a job. The chart narrows each job!="" to its own release.
groups:
  - name: sidecar
    rules:
      - alert: SidecarDown
        expr: |
          group by (namespace, job) (last_over_time(sidecar_build_info{job!=""}[1d]))
          unless
          group by (namespace, job) (sidecar_build_info{job!=""})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of {{ $labels.job }} answers scrapes.

      - alert: SidecarStoreDown
        expr: count by (namespace, job) (sidecar_store_up{job!=""} == 0)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Redis is out of reach for {{ $value }} of the replicas of {{ $labels.job }}.

      - alert: SidecarTargetUnhealthy
        expr: max by (namespace, job, kind, target) (sidecar_target_healthy{job!=""}) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The target {{ $labels.kind }}/{{ $labels.target }} keeps failing.

      # Half open counts too: the breaker of a dead target goes back and forth between the two.
      - alert: SidecarBreakerOpen
        expr: max by (namespace, job, kind, target) (sidecar_breaker_state{job!=""}) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The breaker of {{ $labels.kind }}/{{ $labels.target }} is refusing requests.

      # The floor of one request in ten seconds keeps a single failure of an idle target quiet.
      - alert: SidecarErrorRatioHigh
        expr: |
          sum by (namespace, job, kind, target) (
            rate(sidecar_requests_total{job!="", outcome="upstream_error"}[5m])
            or rate(sidecar_requests_total{job!="", status=~"5.."}[5m])
          )
          / (sum by (namespace, job, kind, target) (rate(sidecar_requests_total{job!=""}[5m])) > 0.1)
          > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of the requests to {{ $labels.kind }}/{{ $labels.target }} fail.

      # A second's or a minute's window turns before anyone could act.
      - alert: SidecarLimitNearlyUsed
        expr: |
          max by (namespace, job, scope, name, window) (
            sidecar_limit_used_ratio{job!="", window!~"second|minute"}
          ) >= 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.scope }} {{ $labels.name }} has used {{ $value | humanizePercentage }}
            of its limit ({{ $labels.window }}).

      - alert: SidecarReloadFailed
        expr: count by (namespace, job) (sidecar_config_last_reload_successful{job!=""} == 0)
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The configuration was refused by {{ $value }} of the replicas of {{ $labels.job }}.

      # The mean, so that one long pause is not enough.
      - alert: SidecarEventLoopLagging
        expr: |
          count by (namespace, job) (
            rate(sidecar_event_loop_lag_seconds_sum{job!=""}[2m])
            / rate(sidecar_event_loop_lag_seconds_count{job!=""}[2m])
            > 0.025
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The event loop runs late on {{ $value }} of the replicas of {{ $labels.job }}.

      - alert: SidecarShedding
        expr: sum by (namespace, job, cause) (rate(sidecar_shed_requests_total{job!=""}[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} is overloaded, and refuses requests ({{ $labels.cause }})."

      # Idle connections are closed from 90%, so a replica under pressure stays near that.
      - alert: SidecarConnectionsNearlyUsed
        expr: |
          count by (namespace, job) (
            sidecar_open_connections{job!=""} / sidecar_max_connections{job!=""} >= 0.8
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Connections are near the limit on {{ $value }} of the replicas of {{ $labels.job }}.

      - alert: SidecarBuffersNearlyUsed
        expr: |
          count by (namespace, job) (
            sidecar_buffered_bytes{job!=""} / sidecar_max_buffered_bytes{job!=""} >= 0.8
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Bodies nearly fill maxBufferedBytes on {{ $value }} of the replicas of {{ $labels.job }}.

      # A queue that empties now and then is maxWait doing its job.
      - alert: SidecarCallsWaiting
        expr: sum by (namespace, job) (sidecar_waiting_calls{job!=""}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Calls to {{ $labels.job }} keep waiting for a limit, {{ $value }} of them now.

      # With none left, SidecarTargetUnhealthy fires instead.
      - alert: SidecarEndpointsDown
        expr: |
          max by (namespace, job, kind, target) (sidecar_target_endpoints{job!="", state="unhealthy"}) > 0
          unless
          max by (namespace, job, kind, target) (sidecar_target_healthy{job!=""}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The target {{ $labels.kind }}/{{ $labels.target }} has lost {{ $value }} of its endpoints.

      # A block on a leaked key or a banned user is meant to stay.
      - alert: SidecarBlockLeftInForce
        expr: |
          max by (namespace, job, subject) (
            sidecar_oldest_block_age_seconds{job!="", subject=~"tool|target"}
          ) > 24 * 3600
        labels: {severity: warning}
        annotations:
          summary: A {{ $labels.subject }} of {{ $labels.job }} has been blocked for over a day, with no expiry.

      # Without Redis at all, SidecarStoreDown fires instead.
      - alert: SidecarRecordsOutOfSync
        expr: |
          count by (namespace, job) (
            sidecar_records_in_sync{job!=""} == 0 and sidecar_store_up{job!=""} == 1
          )
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: New keys and blocks do not reach {{ $value }} of the replicas of {{ $labels.job }}.

      - alert: SidecarRecordsNearlyFull
        expr: max by (namespace, job, collection) (sidecar_records_used_ratio{job!=""}) >= 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The collection {{ $labels.collection }} is {{ $value | humanizePercentage }} full.

      - alert: SidecarRecordsFull
        expr: sum by (namespace, job, collection) (increase(sidecar_records_full_total{job!=""}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The collection {{ $labels.collection }} is full, and refuses new records.

      # Replicas read all records again every five minutes. Newer ones are expected during an upgrade.
      - alert: SidecarRecordsIgnored
        expr: |
          sum by (namespace, job, problem) (
            increase(sidecar_records_ignored_total{job!="", problem!="newer"}[15m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} ignores stored records that are {{ $labels.problem }}."

      - alert: SidecarBusDown
        expr: count by (namespace, job) (sidecar_bus_up{job!=""} == 0 and sidecar_store_up{job!=""} == 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Messages between replicas do not reach {{ $value }} of those of {{ $labels.job }}.

      - alert: SidecarAuditLosingCalls
        expr: sum by (namespace, job) (increase(sidecar_audit_dropped_calls_total{job!=""}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Some calls to {{ $labels.job }} are missing from the record of calls.

      - alert: SidecarUserProcessesNearlyUsed
        expr: |
          sum by (namespace, job, target) (sidecar_user_processes{job!=""})
          / max by (namespace, job, target) (sidecar_max_user_processes{job!=""})
          >= 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The server {{ $labels.target }} runs {{ $value | humanizePercentage }} of its maxProcesses.

      # Sign-ins are rare, so it takes three failures and not a rate. A user whom the provider refuses is none.
      - alert: SidecarSignInFailing
        expr: |
          sum by (namespace, job) (
            increase(sidecar_sign_in_events_total{job!="", event="provider_failed"}[10m])
          ) > 2.5
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The sign-in provider of {{ $labels.job }} is failing.

      - alert: SidecarRefreshTokenReplayed
        expr: |
          sum by (namespace, job) (
            increase(sidecar_sign_in_events_total{job!="", event="token_replayed"}[15m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: A spent refresh token was sent to {{ $labels.job }}, which ended its sign-in.

      # Longer than its window, so that one failure is not enough.
      - alert: SidecarIssuerFailing
        expr: |
          sum by (namespace, job, target, result) (
            rate(sidecar_token_requests_total{job!="", result=~"unavailable|gateway_refused"}[4m])
          ) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The issuer of {{ $labels.target }} gives no tokens ({{ $labels.result }}).

      - alert: SidecarConnectFailing
        expr: |
          sum by (namespace, job, event) (
            increase(sidecar_account_events_total{job!="", event=~"connect_failed|wrong_issuer"}[15m])
          ) > 2.5
        labels: {severity: warning}
        annotations:
          summary: Users of {{ $labels.job }} cannot connect an account ({{ $labels.event }}).

      # A rotation that is under way has some too.
      - alert: SidecarOldKeyNeeded
        expr: max by (namespace, job) (sidecar_records_with_old_key{job!=""}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: An old encryptionKey is still needed by {{ $value }} of the records of {{ $labels.job }}.

      # One odd call is the rule doing its job.
      - alert: SidecarRuleUndecided
        expr: sum by (namespace, job, rule) (rate(sidecar_rule_errors_total{job!=""}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The condition of {{ $labels.rule }} keeps failing, so it stops calls that it may not mean to.

      # With failOpen, no refusal shows this.
      - alert: SidecarHookFailing
        expr: |
          sum by (namespace, job, hook) (rate(sidecar_hook_requests_total{job!="", result="failed"}[4m]))
          / sum by (namespace, job, hook) (rate(sidecar_hook_requests_total{job!=""}[4m]))
          > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests to {{ $labels.hook }} fail."

      # Not `increase`: it would miss a list from before the first scrape, and outlast the reload of a new pin.
      - alert: SidecarToolChanged
        expr: |
          group by (namespace, job, target) (
            sidecar_changed_tools_total{job!=""} > 0
            unless sidecar_changed_tools_total{job!=""} == sidecar_changed_tools_total{job!=""} offset 1h
          )
        labels: {severity: warning}
        annotations:
          summary: The server {{ $labels.target }} lists a tool that is new or differs from its pin.

      - alert: SidecarApproversNotTold
        expr: |
          sum by (namespace, job) (
            increase(sidecar_approval_events_total{job!="", event="not_notified"}[15m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: A request for approval at {{ $labels.job }} did not reach approvals.notifyUrl.
