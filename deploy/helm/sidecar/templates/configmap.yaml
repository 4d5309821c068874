apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "sidecar.metadata" (dict "root" .) | nindent 2 }}
data:
  sidecar.yaml: |
    {{- (include "sidecar.splitConfig" . | fromJson).config | toYaml | nindent 4 }}
