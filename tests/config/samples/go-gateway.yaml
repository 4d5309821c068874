requestTimeout: 90s
rateLimitHeaders: true
passthroughUnknown: false
maxRequestBytes: 8388608
limitExemptKinds: [embedding]
providers:
  local:
    type: openai
    baseUrl: http://llm.internal:8000/v1
    apiKey: env:A_KEY_THAT_IS_NEVER_SET
modelAliases:
  fast: local/small
cache:
  enabled: true
  ttl: 10m
mcpServers:
  search:
    url: http://search.internal:8080/mcp
  wiki:
    url: https://wiki.example.com/mcp
agents:
  planner:
    url: http://agents.internal:8080/planner
    card: /.well-known/agent.json
groups:
  research:
    models: ["local/*"]
    mcpServers: [search]
    limits:
      requestsPerDay: 50000
      costPerMonthUSD: 12.5
    memberLimits:
      requestsPerMinute: 60
      tokensPerDay: 100000
      pacing: {startPct: 80, maxDelay: 2s}
  staff: {}
users:
  inline:
    - name: report-bot
      group: research
      apiKey: key-for-reports
      providers: [local]
    - name: ops
      group: staff
      groups: [research]
      apiKey: key-for-ops
      admin: true
redis:
  address: redis:6379
  password: ""
  db: 2
  poolSize: 0
  failOpen: false
targetHealth:
  enabled: true
  probeInterval: 30s
  failureThreshold: 0
metrics:
  enabled: true
  modelLabel: true
  allowedCIDRs: [10.0.0.0/8]
admin:
  enabled: true
  stats: {latency: true}
