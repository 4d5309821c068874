# The gateway in front of the two examples. `make demo` runs this file on free ports. To run it by hand:
#
#   python examples/mcp_server.py &
#   python examples/a2a_agent.py &
#   sidecar serve --config examples/sidecar.yaml

mcpServers:
  weather:
    url: http://127.0.0.1:8101/mcp

agents:
  planner:
    url: http://127.0.0.1:8102

groups:
  travel:
    mcpServers: [weather]
    agents: [planner]

users:
  inline:
    # Outside a demo, write a key as env:NAME or file:PATH.
    - name: travel-app
      group: travel
      apiKey: demo-travel-app-key
    - name: report-bot
      group: travel
      apiKey: demo-report-bot-key
      limits: {requestsPerMinute: 3}
    - name: ops
      group: travel
      apiKey: demo-ops-key
      admin: true

# Stops an agent that repeats a rejected call.
loopBreaker: {enabled: true}

# Replicas share their limits through Redis. Without it, one replica counts by itself.
# redis:
#   address: 127.0.0.1:6379
