# The configuration of `make demo-fleet`, which sets each URL, key and the address of Redis by variables.

mcpServers:
  files: {url: "http://127.0.0.1:8111/mcp"}
  search: {urls: ["http://127.0.0.1:8112/mcp", "http://127.0.0.1:8113/mcp"]}
  deploy: {url: "http://127.0.0.1:8114/mcp"}
  tracker: {url: "http://127.0.0.1:8115/mcp"}

agents:
  planner: {url: "http://127.0.0.1:8102"}

groups:
  on-call: {admin: write}
  assistants:
    mcpServers: [files, search, tracker]
    memberLimits: {requestsPerMinute: 600}
  releases:
    mcpServers: [deploy]

users:
  inline:
    - {name: dana, group: on-call, apiKey: env:DANA_KEY}
    - {name: auditor, group: assistants, apiKey: env:AUDITOR_KEY, admin: true}
    - {name: support-agent, group: assistants, apiKey: env:SUPPORT_AGENT_KEY}
    - {name: report-bot, group: assistants, apiKey: env:REPORT_BOT_KEY, limits: {requestsPerMinute: 20}}
    - {name: release-bot, group: releases, apiKey: env:RELEASE_BOT_KEY}

rules:
  - {tools: [files/delete_*], action: deny, message: Deleting is off.}
  - {tools: [deploy/release], action: approve, approvers: [on-call]}

encryptionKey: env:ENCRYPTION_KEY
audit: {calls: true, maxEntries: 20000}
targetHealth: {enabled: true, probeInterval: 10s}
accessLog: false
