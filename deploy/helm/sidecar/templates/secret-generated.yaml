{{- $kept := (lookup "v1" "Secret" .Release.Namespace (include "sidecar.fullname" .)).data | default dict }}
{{- $data := dict }}
{{- range include "sidecar.credentials" . | fromJson }}
  {{- if .generated }}
    {{- $_ := set $data .key (get $kept .key | default (randAlphaNum 48 | b64enc)) }}
  {{- end }}
{{- end }}
{{- with $data -}}
apiVersion: v1
kind: Secret
metadata:
  {{- include "sidecar.metadata" (dict "root" $) | nindent 2 }}
data:
  {{- toYaml . | nindent 2 }}
{{- end }}
