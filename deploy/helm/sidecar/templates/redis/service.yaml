{{- if include "sidecar.bundlesRedis" . -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "sidecar.metadata" (dict "root" . "component" "redis" "suffix" "redis") | nindent 2 }}
spec:
  selector:
    {{- include "sidecar.selector" (list . "redis") | nindent 4 }}
  ports:
    - {name: redis, port: 6379, targetPort: redis, appProtocol: tcp}
{{- end }}
