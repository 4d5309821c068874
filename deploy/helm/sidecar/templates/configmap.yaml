{{- $config := (include "sidecar.splitConfig" . | fromJson).config }}
{{- include "sidecar.checkRecordsAreSigned" (list . $config) -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "sidecar.metadata" (dict "root" .) | nindent 2 }}
data:
  sidecar.yaml: |
    {{- toYaml $config | nindent 4 }}
  {{- range $name, $content := .Values.pinFiles }}
  {{ quote $name }}: {{ include "sidecar.text" $content | toJson }}
  {{- end }}
