{{- if .Values.prometheusRule.enabled -}}
{{- $values := .Values.prometheusRule }}
{{- $thisRelease := printf "namespace=%q, job=%q" .Release.Namespace (include "sidecar.fullname" .) }}
{{- $group := first (.Files.Get "files/alerts.yaml" | replace `job!=""` $thisRelease | fromYaml).groups }}
{{- $names := list }}
{{- $rules := list }}
{{- range $rule := $group.rules }}
  {{- $names = append $names $rule.alert }}
  {{- $_ := mergeOverwrite $rule.labels ($values.alertLabels | default dict) }}
  {{- with $values.runbookUrl }}
    {{- $_ := set $rule.annotations "runbook_url" (printf "%s#%s" . (lower $rule.alert)) }}
  {{- end }}
  {{- if not (has $rule.alert $values.disabledAlerts) }}
    {{- $rules = append $rules $rule }}
  {{- end }}
{{- end }}
{{- range $values.disabledAlerts }}
  {{- if not (has . $names) }}
    {{- fail (printf "prometheusRule.disabledAlerts has %s, which is none of %s." . (join ", " $names)) }}
  {{- end }}
{{- end -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "sidecar.metadata" (dict "root" . "labels" $values.labels) | nindent 2 }}
spec:
  groups:
    {{- list (set $group "rules" $rules) | toYaml | nindent 4 }}
{{- end }}
