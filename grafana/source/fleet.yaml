# build.py explains this format.
title: Fleet
about: Traffic, errors, health, limits and Redis for all the replicas of one sidecar fleet.
several_targets: true
rows:
  Now:
    - title: Replicas
      about: How many replicas answered their last scrape.
      type: stat
      unit: none
      colours: {0: red, 1: green}
      queries:
        replicas: count(sidecar_build_info{FLEET}) or vector(0)
    - title: Requests
      about: Requests finished a second, refused ones included.
      type: stat
      unit: reqps
      queries:
        requests: sum(rate(sidecar_requests_total{TARGETS}[$__rate_interval]))
    - title: Failed
      about: The share of requests that a target failed or the gateway refused with a 5xx status.
      type: stat
      unit: percentunit
      colours: {0: green, 0.01: orange, 0.05: red}
      queries:
        failed: sum(FAILURES) / sum(rate(sidecar_requests_total{TARGETS}[$__rate_interval]))
    - title: Unhealthy targets
      about: Targets whose last several requests or probes all failed.
      type: stat
      unit: none
      colours: {0: green, 1: red}
      queries:
        unhealthy: sum(max by (kind, target) (sidecar_target_healthy{TARGETS}) == bool 0)
    - title: Open breakers
      about: Targets whose requests are refused at once, apart from trials.
      type: stat
      unit: none
      colours: {0: green, 1: red}
      queries:
        open: sum(max by (kind, target) (sidecar_breaker_state{TARGETS}) > bool 0)
    - title: Replicas without Redis
      about: Replicas that cannot reach Redis, and so count alone or refuse.
      type: stat
      unit: none
      colours: {0: green, 1: red}
      queries:
        cut off: sum(1 - sidecar_store_up{FLEET})

  Traffic:
    - title: Requests by target
      about: Requests finished a second. Click a line to open that target's dashboard.
      unit: reqps
      stacked: true
      opens_target: true
      queries:
        "{{kind}}/{{target}}": sum by (kind, target) (rate(sidecar_requests_total{TARGETS}[$__rate_interval]))
    - title: Requests by outcome
      about: How requests ended. Tool and RPC errors are a working target's own answers.
      unit: reqps
      stacked: true
      queries:
        "{{outcome}}": sum by (outcome) (rate(sidecar_requests_total{TARGETS}[$__rate_interval]))
    - title: In flight
      about: Requests that targets are working on, and event streams being relayed.
      unit: none
      queries:
        requests: sum(sidecar_in_flight_requests{TARGETS})
        streams: sum(sidecar_open_streams{TARGETS})

  Errors:
    - title: Failed by target
      about: The share of each target's requests that it failed or the gateway refused with a 5xx status.
      unit: percentunit
      opens_target: true
      queries:
        "{{kind}}/{{target}}": >-
          sum by (kind, target) (FAILURES)
          / sum by (kind, target) (rate(sidecar_requests_total{TARGETS}[$__rate_interval]))
    - title: Refusals by reason
      about: Requests that the gateway turned away before they reached a target.
      unit: reqps
      stacked: true
      queries:
        "{{reason}}": sum by (reason) (rate(sidecar_refusals_total{TARGETS}[$__rate_interval]))
    - title: Gateway interventions
      about: Replies cut because a target fell silent, breakers opened, and repeated calls stopped, a minute.
      unit: cpm
      queries:
        watchdog cuts: 60 * sum(rate(sidecar_watchdog_timeouts_total{TARGETS}[$__rate_interval]))
        breakers opened: 60 * sum(rate(sidecar_breaker_opened_total{TARGETS}[$__rate_interval]))
        loops stopped: 60 * sum(rate(sidecar_loop_breaks_total{SERVERS}[$__rate_interval]))

  Latency:
    - title: Duration
      about: Time to the end of the reply, without listening streams and any wait for a person.
      unit: s
      quantiles: sidecar_request_duration_seconds_bucket{TARGETS}
    - title: Duration by target, p95
      about: One request in twenty takes longer than this.
      unit: s
      opens_target: true
      queries:
        "{{kind}}/{{target}}": >-
          histogram_quantile(0.95, sum by (kind, target, le)
          (rate(sidecar_request_duration_seconds_bucket{TARGETS}[$__rate_interval])))
    - title: First byte by target, p95
      about: Time until a target's headers arrive, which a long stream does not raise.
      unit: s
      opens_target: true
      queries:
        "{{kind}}/{{target}}": >-
          histogram_quantile(0.95, sum by (kind, target, le)
          (rate(sidecar_upstream_first_byte_seconds_bucket{TARGETS}[$__rate_interval])))

  Targets:
    - title: Health
      about: Each target's health as the fleet sees it. A target that was never called or probed has no row.
      type: state-timeline
      states: health
      opens_target: true
      queries:
        "{{kind}}/{{target}}": max by (kind, target) (sidecar_target_healthy{TARGETS})
    - title: Breaker
      about: An open breaker refuses at once, and a half-open one lets a trial request through.
      type: state-timeline
      states: breaker
      opens_target: true
      queries:
        "{{kind}}/{{target}}": max by (kind, target) (sidecar_breaker_state{TARGETS})
    - title: Unhealthy endpoints
      about: How many endpoints of each target keep failing. The target works while it has another.
      unit: none
      opens_target: true
      queries:
        "{{kind}}/{{target}}": max by (kind, target) (sidecar_target_endpoints{TARGETS, state="unhealthy"})

  Sessions:
    - title: Open questions
      about: Elicitation, sampling and roots requests for which the gateway awaits a client's answer.
      unit: none
      stacked: true
      queries:
        "{{instance}}": sum by (instance) (sidecar_open_questions{FLEET})
    - title: Users' processes
      about: Processes on each replica, of the servers that run one for each user.
      unit: none
      stacked: true
      queries:
        "{{instance}}": sum by (instance) (sidecar_user_processes{SERVERS})
    - title: Users' processes in use
      about: The share of each server's maxProcesses. At 100% a user who has no process is refused.
      unit: percentunit
      queries:
        "{{target}}": >-
          sum by (target) (sidecar_user_processes{SERVERS})
          / max by (target) (sidecar_max_user_processes{SERVERS})

  Sign-in and accounts:
    - title: Sign-ins
      about: Sign-ins through login, their refreshes and their faults, a minute.
      unit: cpm
      queries:
        "{{event}}": 60 * sum by (event) (rate(sidecar_sign_in_events_total{FLEET}[$__rate_interval]))
    - title: Token requests
      about: Requests to the issuers of servers with oauth, a minute. Only user_refused concerns a single user.
      unit: cpm
      queries:
        "{{target}}: {{result}}": >-
          60 * sum by (target, result) (rate(sidecar_token_requests_total{SERVERS}[$__rate_interval]))
    - title: Accounts
      about: Users connecting and disconnecting accounts, and grants that an issuer ended, a minute.
      unit: cpm
      queries:
        "{{event}}": 60 * sum by (event) (rate(sidecar_account_events_total{FLEET}[$__rate_interval]))
        "lost at {{target}}": 60 * sum by (target) (rate(sidecar_lost_grants_total{SERVERS}[$__rate_interval]))

  Rules, hooks and pins:
    - title: Rule decisions
      about: Calls that each rule denied or held, a minute. An undecided condition counts as matching.
      unit: cpm
      queries:
        "{{rule}}: {{action}}": >-
          60 * sum by (rule, action) (rate(sidecar_rule_decisions_total{FLEET}[$__rate_interval]))
        "{{rule}}: undecided": 60 * sum by (rule) (rate(sidecar_rule_errors_total{FLEET}[$__rate_interval]))
    - title: Hook results
      about: What each hook answered. With failOpen, a call whose hook failed went on unchecked.
      unit: reqps
      stacked: true
      queries:
        "{{hook}} {{phase}}: {{result}}": >-
          sum by (hook, phase, result) (rate(sidecar_hook_requests_total{FLEET}[$__rate_interval]))
    - title: Hook duration, p95
      about: Time of one request to a hook, which adds to the duration of the call.
      unit: s
      queries:
        "{{hook}}": >-
          histogram_quantile(0.95, sum by (hook, le)
          (rate(sidecar_hook_duration_seconds_bucket{FLEET}[$__rate_interval])))
    - title: Changed tools
      about: Times a minute that a server listed a tool that its pin does not accept. The log names the tool.
      unit: cpm
      queries:
        "{{target}}": 60 * sum by (target) (rate(sidecar_changed_tools_total{SERVERS}[$__rate_interval]))

  Approvals:
    - title: Held calls
      about: Calls that wait for an approver or for their user. A replica holds at most 2,000.
      unit: none
      stacked: true
      queries:
        "{{instance}}": sum by (instance) (sidecar_held_calls{FLEET})
    - title: Approvals
      about: Requests for approval that were made, decided and used, and notices to approvers, a minute.
      unit: cpm
      queries:
        "{{event}}": 60 * sum by (event) (rate(sidecar_approval_events_total{FLEET}[$__rate_interval]))
    - title: Confirmations
      about: How users answered, a minute. Unavailable means that their client cannot ask them.
      unit: cpm
      queries:
        "{{result}}": 60 * sum by (result) (rate(sidecar_confirmations_total{FLEET}[$__rate_interval]))

  Blocks and keys:
    - title: Blocks
      about: Blocks in force, by what they stop.
      unit: none
      stacked: true
      queries:
        "{{subject}}": max by (subject) (sidecar_blocks{FLEET})
    - title: Oldest block
      about: The age of the oldest block that has no expiry.
      unit: s
      queries:
        "{{subject}}": max by (subject) (sidecar_oldest_block_age_seconds{FLEET})
    - title: Issued keys
      about: Valid keys that were made through the admin API.
      unit: none
      queries:
        keys: max(sidecar_issued_keys{FLEET})

  Limits:
    - title: Limits in use
      about: How much of each limit of a group, target or tool is used in its current window.
      type: bargauge
      unit: percentunit
      max: 1
      colours: {0: green, 0.75: orange, 0.9: red}
      queries:
        "{{scope}} {{name}} ({{window}})": >-
          sort_desc(max by (scope, name, window) (sidecar_limit_used_ratio{FLEET}))
    - title: Refused by a limit
      about: Which kind of limit refuses requests, over all targets. The access log names the user.
      unit: reqps
      stacked: true
      queries:
        "{{scope}} ({{window}})": >-
          sum by (scope, window) (rate(sidecar_rate_limit_rejections_total{FLEET}[$__rate_interval]))
    - title: Admitted this month
      about: The exact count that limits go by, for the UTC month. Refusals and exempt requests are not in it.
      type: bargauge
      unit: short
      opens_target: true
      queries:
        "{{kind}}/{{target}}": >-
          sort_desc(max by (kind, target) (sidecar_target_window_requests{TARGETS, window="month"}))

  Redis:
    - title: Sharing state
      about: Whether each replica reaches Redis. A fleet with no Redis always shows as up.
      type: state-timeline
      states: store
      queries:
        "{{instance}}": min by (instance) (sidecar_store_up{FLEET})
    - title: Redis latency
      about: Time of one call to Redis. A charged request waits for one.
      unit: s
      quantiles: sidecar_store_duration_seconds_bucket{FLEET}
    - title: Redis calls
      about: Calls a second from all replicas. Requests that arrive together share a call.
      unit: ops
      queries:
        calls: sum(rate(sidecar_store_duration_seconds_count{FLEET}[$__rate_interval]))

  Records:
    - title: Records in sync
      about: Whether each replica can read the stored records. One that cannot misses new keys and blocks.
      type: state-timeline
      states: store
      queries:
        "{{instance}}": min by (instance) (sidecar_records_in_sync{FLEET})
    - title: Collections in use
      about: How full each replicated collection is. Recent deletions take room too.
      type: bargauge
      unit: percentunit
      max: 1
      colours: {0: green, 0.75: orange, 0.9: red}
      queries:
        "{{collection}}": max by (collection) (sidecar_records_used_ratio{FLEET})
    - title: Record faults
      about: Writes that a full collection refused, and records ignored or put back, a minute.
      unit: cpm
      queries:
        "{{collection}} full": 60 * sum by (collection) (rate(sidecar_records_full_total{FLEET}[$__rate_interval]))
        "ignored as {{problem}}": >-
          60 * sum by (problem) (rate(sidecar_records_ignored_total{FLEET}[$__rate_interval]))
        put back: 60 * sum(rate(sidecar_records_restored_total{FLEET}[$__rate_interval]))
    - title: Records with an old key
      about: Records that still need an old encryptionKey. There is no line while a replica has only one key.
      unit: none
      queries:
        "{{instance}}": max by (instance) (sidecar_records_with_old_key{FLEET})

  Bus and audit:
    - title: Bus
      about: Whether each replica hears the others. One that has no need to shows as up.
      type: state-timeline
      states: store
      queries:
        "{{instance}}": min by (instance) (sidecar_bus_up{FLEET})
    - title: Audit queue
      about: Calls not yet written to the record of calls. A replica drops those above 10,000.
      unit: none
      queries:
        "{{instance}}": sum by (instance) (sidecar_audit_queued_calls{FLEET})
    - title: Dropped
      about: Messages that could not be sent to other replicas, and calls that the audit lost, a minute.
      unit: cpm
      queries:
        bus messages: 60 * sum(rate(sidecar_bus_dropped_messages_total{FLEET}[$__rate_interval]))
        audited calls: 60 * sum(rate(sidecar_audit_dropped_calls_total{FLEET}[$__rate_interval]))

  Overload:
    - title: Event-loop lag, p99
      about: How late each replica's timers fire. A request waits about this long at each of its steps.
      unit: s
      queries:
        "{{instance}}": >-
          histogram_quantile(0.99, sum by (instance, le)
          (rate(sidecar_event_loop_lag_seconds_bucket{FLEET}[$__rate_interval])))
    - title: Shed requests
      about: Requests refused because a replica was falling behind, or had no connection to spare.
      unit: reqps
      stacked: true
      queries:
        "{{cause}}": sum by (cause) (rate(sidecar_shed_requests_total{FLEET}[$__rate_interval]))
    - title: Waiting calls
      about: Calls that wait for room in a limit that has maxWait.
      unit: none
      stacked: true
      queries:
        "{{instance}}": sum by (instance) (sidecar_waiting_calls{FLEET})

  Capacity:
    - title: Open connections
      about: Connections from clients to each replica.
      unit: none
      queries:
        "{{instance}}": sum by (instance) (sidecar_open_connections{FLEET})
    - title: Connections in use
      about: The share of maxConnections. Near 100% idle connections are closed, and then clients are refused.
      unit: percentunit
      queries:
        "{{instance}}": max by (instance) (sidecar_open_connections{FLEET} / sidecar_max_connections{FLEET})
    - title: Buffers in use
      about: The share of maxBufferedBytes that bodies take. One user may take a quarter.
      unit: percentunit
      queries:
        "{{instance}}": max by (instance) (sidecar_buffered_bytes{FLEET} / sidecar_max_buffered_bytes{FLEET})

  Replicas:
    - title: Requests by replica
      about: How evenly the load balancer spreads requests.
      unit: reqps
      queries:
        "{{instance}}": sum by (instance) (rate(sidecar_requests_total{TARGETS}[$__rate_interval]))
    - title: CPU
      about: The share of one core. A replica cannot use more than one, so add replicas before 100%.
      unit: percentunit
      queries:
        "{{instance}}": sum by (instance) (rate(process_cpu_seconds_total{FLEET}[$__rate_interval]))
    - title: Memory
      about: Resident memory of each replica.
      unit: bytes
      queries:
        "{{instance}}": sum by (instance) (process_resident_memory_bytes{FLEET})
    - title: Configuration reloads
      about: Reloads a minute, over all replicas. After a failure the old configuration keeps serving.
      unit: cpm
      queries:
        "{{result}}": 60 * sum by (result) (rate(sidecar_config_reloads_total{FLEET}[$__rate_interval]))
