{{- $persistence := .Values.redis.persistence }}
{{- if and (include "sidecar.bundlesRedis" .) $persistence.enabled (not $persistence.existingClaim) -}}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "sidecar.metadata" (dict "root" . "component" "redis" "suffix" "redis") | nindent 2 }}
spec:
  accessModes: [ReadWriteOnce]
  {{- with $persistence.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote $persistence.size }}}
{{- end }}
