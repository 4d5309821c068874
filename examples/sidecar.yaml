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
  on-call: {}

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
      groups: [travel, on-call]
      apiKey: demo-ops-key
      admin: true

# Holds these calls until someone on call approves. Their arguments are stored under encryptionKey.
rules:
  - {tools: [weather/storm_warning], action: approve, approvers: [on-call]}
encryptionKey: demo-encryption-key

# Stops an agent that repeats a rejected call.
loopBreaker: {enabled: true}

# Replicas share their limits through Redis. Without it, one replica counts by itself.
# redis:
#   address: 127.0.0.1:6379
