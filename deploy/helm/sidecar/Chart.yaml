apiVersion: v2
name: sidecar
description: A gateway for MCP servers and A2A agents whose replicas act as one
type: application
version: 0.2.0
appVersion: "0.2.0"
kubeVersion: ">=1.27.0-0"
keywords: [mcp, a2a, gateway, rate-limiting]
