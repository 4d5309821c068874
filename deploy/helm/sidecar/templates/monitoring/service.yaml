{{- /* Apart from the callers' Service, because this port takes no key and must not get a load balancer. */ -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "sidecar.metadata" (dict "root" . "component" "metrics" "suffix" "metrics") | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "sidecar.selector" (list . "gateway") | nindent 4 }}
  ports:
    - name: metrics
      port: {{ include "sidecar.metricsListen" . | splitList ":" | last }}
      targetPort: metrics
      appProtocol: http
