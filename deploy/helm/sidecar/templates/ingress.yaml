{{- if .Values.ingress.enabled -}}
{{- $ingress := .Values.ingress }}
{{- $annotations := merge dict ($ingress.annotations | default dict) }}
{{- if eq (include "sidecar.scheme" .) "https" }}
  {{- $_ := merge $annotations (dict "nginx.ingress.kubernetes.io/backend-protocol" "HTTPS") }}
{{- end }}
{{- $host := required "ingress.host is required: the name that callers use, such as mcp.example.com." $ingress.host -}}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "sidecar.metadata" (dict "root" . "annotations" $annotations) | nindent 2 }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- if $ingress.tls.enabled }}
  tls:
    - hosts: [{{ quote $host }}]
      {{- with $ingress.tls.secretName }}
      secretName: {{ quote . }}
      {{- end }}
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          {{- range prepend (include "sidecar.wellKnownPaths" (list . $ingress.path) | fromJsonArray) $ingress.path }}
          - path: {{ quote . }}
            {{- /* Some versions of ingress-nginx refuse a dot in a path of the type Prefix. */}}
            pathType: {{ eq . $ingress.path | ternary "Prefix" "ImplementationSpecific" }}
            backend:
              service:
                name: {{ include "sidecar.fullname" $ | quote }}
                port: {name: http}
          {{- end }}
{{- end }}
