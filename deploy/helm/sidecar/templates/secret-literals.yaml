{{- with (include "sidecar.splitConfig" . | fromJson).literals -}}
apiVersion: v1
kind: Secret
metadata:
  {{- include "sidecar.metadata" (dict "root" $ "suffix" "literals") | nindent 2 }}
data:
  {{- range $file, $text := . }}
  {{ $file }}: {{ b64enc $text | quote }}
  {{- end }}
{{- end }}
