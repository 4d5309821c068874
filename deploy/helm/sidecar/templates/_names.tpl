{{- define "sidecar.name" -}}
{{ .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{/* Short enough for a Service's name to end in "-metrics". */}}
{{- define "sidecar.fullname" -}}
{{- $name := include "sidecar.name" . }}
{{- $joined := contains $name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $name) }}
{{- .Values.fullnameOverride | default $joined | replace "." "-" | trunc 55 | trimSuffix "-" }}
{{- end }}

{{- define "sidecar.serviceAccountName" -}}
{{- with .Values.serviceAccount }}
{{- .name | default (ternary (include "sidecar.fullname" $) "default" .create) }}
{{- end }}
{{- end }}

{{/* Takes (list ROOT COMPONENT). */}}
{{- define "sidecar.selector" -}}
{{- $root := first . -}}
app.kubernetes.io/name: {{ include "sidecar.name" $root | quote }}
app.kubernetes.io/instance: {{ $root.Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* The labels of a pod. Takes (list ROOT COMPONENT MORE_LABELS). */}}
{{- define "sidecar.podLabels" -}}
{{- $selector := include "sidecar.selector" (initial .) | fromYaml }}
{{- merge $selector (last . | default dict) ((first .).Values.commonLabels | default dict) | toYaml }}
{{- end }}

{{/* An object's name, namespace, labels and annotations. Takes a dict of root, and optionally component, suffix, name, labels and annotations. */}}
{{- define "sidecar.metadata" -}}
{{- $release := dict
  "app.kubernetes.io/version" .root.Chart.AppVersion
  "app.kubernetes.io/managed-by" .root.Release.Service
  "helm.sh/chart" (printf "%s-%s" .root.Chart.Name .root.Chart.Version | replace "+" "_") }}
{{- $labels := merge $release (.labels | default dict) -}}
name: {{ .name | default (list (include "sidecar.fullname" .root) .suffix | compact | join "-") | quote }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- include "sidecar.podLabels" (list .root (.component | default "gateway") $labels) | nindent 2 }}
{{- with merge dict (.annotations | default dict) (.root.Values.commonAnnotations | default dict) }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* Takes (list IMAGE_VALUES DEFAULT_TAG). */}}
{{- define "sidecar.image" -}}
{{- $image := first . }}
{{- $tag := include "sidecar.text" ($image.tag | default (last .)) -}}
image: "{{ $image.repository }}{{ with $image.digest }}@{{ . }}{{ else }}:{{ $tag }}{{ end }}"
imagePullPolicy: {{ $image.pullPolicy }}
{{- end }}

{{/* A single value as text. toString would write 20261225 as 2.0261225e+07. */}}
{{- define "sidecar.text" -}}
{{ kindIs "string" . | ternary . (toJson .) }}
{{- end }}

{{/* A list, or a single value as a list of one, as JSON. */}}
{{- define "sidecar.asList" -}}
{{ kindIs "slice" . | ternary . (list .) | toJson }}
{{- end }}

{{/* Those entries of a dict that are not empty, as YAML. */}}
{{- define "sidecar.filled" -}}
{{- range $key, $value := . }}
{{- if $value }}
{{ dict $key $value | toYaml }}
{{- end }}
{{- end }}
{{- end }}
