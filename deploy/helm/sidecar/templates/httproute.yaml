{{- if .Values.httpRoute.enabled -}}
{{- $route := .Values.httpRoute }}
{{- if not (and $route.parentRefs $route.hostnames) }}
  {{- fail "httpRoute needs parentRefs, such as [{name: my-gateway}], and hostnames, such as [mcp.example.com]." }}
{{- end -}}
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  {{- include "sidecar.metadata" (dict "root" . "annotations" $route.annotations) | nindent 2 }}
spec:
  {{- pick $route "parentRefs" "hostnames" | toYaml | nindent 2 }}
  rules:
    - matches:
        - path: {type: PathPrefix, value: {{ quote $route.path }}}
        {{- range include "sidecar.wellKnownPaths" (list . $route.path) | fromJsonArray }}
        - path: {type: PathPrefix, value: {{ quote . }}}
        {{- end }}
      backendRefs:
        - {name: {{ include "sidecar.fullname" . | quote }}, port: {{ .Values.service.port }}}
      {{- with $route.timeouts }}
      timeouts:
        {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
