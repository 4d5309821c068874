{{- if .Values.networkPolicy.enabled -}}
{{- $policy := .Values.networkPolicy -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "sidecar.metadata" (dict "root" .) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "sidecar.selector" (list . "gateway") | nindent 6 }}
  policyTypes: [Ingress{{ if $policy.egress }}, Egress{{ end }}]
  ingress:
    - ports: [{port: http}]
      {{- with $policy.callers }}
      from:
        {{- toYaml . | nindent 8 }}
        - podSelector:
            matchLabels:
              {{- include "sidecar.selector" (list $ "test") | nindent 14 }}
      {{- end }}
    - ports: [{port: metrics}]
      from:
        {{- $policy.scrapers | default (list (dict "namespaceSelector" dict)) | toYaml | nindent 8 }}
  {{- with $policy.egress }}
  egress:
    {{- toYaml . | nindent 4 }}
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- if include "sidecar.bundlesRedis" $ }}
    - ports: [{port: 6379}]
      to:
        - podSelector:
            matchLabels:
              {{- include "sidecar.selector" (list $ "redis") | nindent 14 }}
    {{- end }}
  {{- end }}
{{- end }}
