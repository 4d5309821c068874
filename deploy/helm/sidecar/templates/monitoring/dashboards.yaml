{{- if .Values.dashboards.enabled -}}
{{- $values := .Values.dashboards -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "sidecar.metadata" (dict "root" . "suffix" "dashboards" "labels" $values.labels "annotations" $values.annotations) | nindent 2 }}
data:
  {{- (.Files.Glob "files/dashboards/*.json").AsConfig | nindent 2 }}
{{- end }}
