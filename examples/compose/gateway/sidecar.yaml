# Both gateways reload this file when it changes.
mcpServers:
  weather:
    url: http://weather:8101/mcp
    limits: {requestsPerMinute: 60}

groups:
  everyone: {}

users:
  inline:
    # Outside a demo, write a key as env:NAME or file:PATH.
    - {name: demo, group: everyone, apiKey: demo-key, admin: true}

redis:
  address: redis:6379

metrics:
  listen: :9090
