{{- if .Values.serviceMonitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "sidecar.metadata" (dict "root" . "labels" .Values.serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "sidecar.selector" (list . "metrics") | nindent 6 }}
  endpoints:
    - port: metrics
      path: {{ include "sidecar.metricsPath" . | quote }}
      interval: {{ .Values.serviceMonitor.interval }}
      {{- /* The dashboards and alerts tell releases apart by namespace and job. */}}
      relabelings:
        - {action: replace, targetLabel: job, replacement: {{ include "sidecar.fullname" . | quote }}}
{{- end }}
