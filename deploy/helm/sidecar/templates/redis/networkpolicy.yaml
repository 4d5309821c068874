{{- if and (include "sidecar.bundlesRedis" .) .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "sidecar.metadata" (dict "root" . "component" "redis" "suffix" "redis") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "sidecar.selector" (list . "redis") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: redis}]
      from:
        - podSelector:
            matchLabels:
              {{- include "sidecar.selector" (list . "gateway") | nindent 14 }}
{{- end }}
