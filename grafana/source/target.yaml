# build.py explains this format.
title: Target
about: One MCP server or A2A agent behind a sidecar fleet, by method and tool.
several_targets: false
rows:
  Now:
    - title: Health
      about: The target's health as the fleet sees it. It has none until it is called or probed.
      type: stat
      states: health
      queries:
        health: max(sidecar_target_healthy{TARGETS})
    - title: Breaker
      about: An open breaker refuses at once, and a half-open one lets a trial request through.
      type: stat
      states: breaker
      queries:
        breaker: max(sidecar_breaker_state{TARGETS})
    - title: Requests
      about: Requests finished a second, refused ones included.
      type: stat
      unit: reqps
      queries:
        requests: sum(rate(sidecar_requests_total{TARGETS}[$__rate_interval]))
    - title: Failed
      about: The share of requests that the target failed or the gateway refused with a 5xx status.
      type: stat
      unit: percentunit
      colours: {0: green, 0.01: orange, 0.05: red}
      queries:
        failed: sum(FAILURES) / sum(rate(sidecar_requests_total{TARGETS}[$__rate_interval]))
    - title: Admitted today
      about: The exact count that limits go by, for the UTC day. Refusals and exempt requests are not in it.
      type: stat
      unit: short
      queries:
        today: max(sidecar_target_window_requests{TARGETS, window="day"})
    - title: Admitted this month
      about: The same count for the UTC month.
      type: stat
      unit: short
      queries:
        this month: max(sidecar_target_window_requests{TARGETS, window="month"})

  Traffic:
    - title: Requests by method
      about: Requests finished a second, by JSON-RPC method, or by HTTP method where there is none.
      unit: reqps
      stacked: true
      queries:
        "{{method}}": sum by (method) (rate(sidecar_requests_total{TARGETS}[$__rate_interval]))
    - title: Requests by outcome
      about: How requests ended. Tool and RPC errors are a working target's own answers.
      unit: reqps
      stacked: true
      queries:
        "{{outcome}}": sum by (outcome) (rate(sidecar_requests_total{TARGETS}[$__rate_interval]))
    - title: In flight
      about: Requests that the target is working on, and event streams being relayed.
      unit: none
      queries:
        requests: sum(sidecar_in_flight_requests{TARGETS})
        streams: sum(sidecar_open_streams{TARGETS})

  Tools:
    - title: Calls by tool
      about: The twenty busiest tools of an MCP server. A tool counts as other until it has worked once.
      unit: reqps
      stacked: true
      queries:
        "{{tool}}": topk(20, sum by (tool) (rate(sidecar_tool_calls_total{SERVERS}[$__rate_interval])))
    - title: Unsuccessful calls by tool
      about: Tool calls that ended in anything but a good result.
      unit: reqps
      stacked: true
      queries:
        "{{tool}}: {{outcome}}": >-
          topk(20, sum by (tool, outcome)
          (rate(sidecar_tool_calls_total{SERVERS, outcome!="ok"}[$__rate_interval])))

  Errors:
    - title: Unsuccessful requests by method
      about: Requests that did not end well. The status is the real one, also where the client was sent 200.
      unit: reqps
      stacked: true
      queries:
        "{{method}}: {{outcome}} {{status}}": >-
          sum by (method, outcome, status)
          (rate(sidecar_requests_total{TARGETS, outcome!="ok"}[$__rate_interval]))
    - title: Refusals by reason
      about: Requests that the gateway turned away before they reached the target.
      unit: reqps
      stacked: true
      queries:
        "{{reason}}": sum by (reason) (rate(sidecar_refusals_total{TARGETS}[$__rate_interval]))
    - title: Gateway interventions
      about: Replies cut because the target fell silent, breakers opened, and repeated calls stopped, a minute.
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
    - title: First byte
      about: Time until the target's headers arrive, which a long stream does not raise.
      unit: s
      quantiles: sidecar_upstream_first_byte_seconds_bucket{TARGETS}

  Condition:
    - title: Health over time
      about: Several failures in a row make the target unhealthy, and one success makes it healthy.
      type: state-timeline
      states: health
      queries:
        health: max(sidecar_target_healthy{TARGETS})
    - title: Breaker over time
      about: An opening shorter than the scrape interval may show only under Gateway interventions.
      type: state-timeline
      states: breaker
      queries:
        breaker: max(sidecar_breaker_state{TARGETS})
    - title: Endpoints
      about: The target's endpoints by state. A draining one has left DNS. A command server has none.
      unit: none
      stacked: true
      queries:
        "{{state}}": max by (state) (sidecar_target_endpoints{TARGETS})
    - title: Limits in use
      about: How much of each limit of the target and of its tools is used in its current window.
      unit: percentunit
      max: 1
      queries:
        "target ({{window}})": >-
          max by (window) (sidecar_limit_used_ratio{FLEET, scope="$kind", name="$target"})
        "{{name}} ({{window}})": >-
          max by (name, window) (sidecar_limit_used_ratio{FLEET, scope="tool", name=~"$target/.+"})
