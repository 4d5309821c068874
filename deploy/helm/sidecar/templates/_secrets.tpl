{{/* The credentials that the chart provides, as JSON: variable -> {name, key, optional, generated, unused}. */}}
{{- define "sidecar.credentials" -}}
{{- $wanted := dict }}
{{- /* Also while `auto` leaves the user out, so that adding a first user does not roll the pods. */}}
{{- if ne (toString .Values.adminUser.create) "false" }}
  {{- $_ := set $wanted "SIDECAR_ADMIN_KEY" (list .Values.adminUser "admin-key") }}
{{- end }}
{{- if not (include "sidecar.setting" (list . "sessionSecret")) }}
  {{- $_ := set $wanted "SESSION_SECRET" (list .Values.sessionSecret "session-secret") }}
{{- end }}
{{- if or (include "sidecar.bundlesRedis" .) (and .Values.redis.existingSecret (include "sidecar.hasOutsideRedis" .)) }}
  {{- $_ := set $wanted "REDIS_PASSWORD" (list .Values.redis "redis-password") }}
{{- end }}

{{- $credentials := dict }}
{{- range $variable, $pair := $wanted }}
  {{- $values := first $pair }}
  {{- $generated := dict "name" (include "sidecar.fullname" $) "key" (last $pair) "generated" true }}
  {{- $existing := dict "name" $values.existingSecret "key" $values.existingSecretKey }}
  {{- $_ := set $credentials $variable (empty $values.existingSecret | ternary $generated $existing) }}
{{- end }}
{{- if eq (toString .Values.adminUser.create) "auto" }}
  {{- $named := list .Values.config .Values.extraEnv | toJson | contains "SIDECAR_ADMIN_KEY" }}
  {{- $unused := not (or $named (include "sidecar.hasAdminUser" .)) }}
  {{- $_ := merge $credentials.SIDECAR_ADMIN_KEY (dict "optional" true "unused" $unused) }}
{{- end }}
{{- range include "sidecar.encryptionKeys" . | fromJsonArray }}
  {{- $_ := set $credentials .variable . }}
{{- end }}
{{- toJson $credentials }}
{{- end }}

{{/* The data of the generated Secret as it is in the cluster, as JSON. Empty under `helm template`. */}}
{{- define "sidecar.keptSecrets" -}}
{{- /* Most templates need it, and each lookup is a request to the API server. */}}
{{- if not (hasKey . "KeptSecrets") }}
  {{- $_ := set . "KeptSecrets" (lookup "v1" "Secret" .Release.Namespace (include "sidecar.fullname" .)).data }}
{{- end }}
{{- .KeptSecrets | default dict | toJson }}
{{- end }}

{{/* A pod annotation that rolls the gateways when an upgrade generates the admin's key, which running pods lack. */}}
{{- define "sidecar.adminKeyAnnotation" -}}
{{- $name := "sidecar/admin-key-since-revision" }}
{{- $key := (include "sidecar.credentials" . | fromJson).SIDECAR_ADMIN_KEY | default dict }}
{{- $kept := include "sidecar.keptSecrets" . | fromJson }}
{{- $running := lookup "apps/v1" "Deployment" .Release.Namespace (include "sidecar.fullname" .) }}
{{- if and $running $key.generated (not $key.unused) (not (hasKey $kept $key.key)) }}
  {{- dict $name (toString .Release.Revision) | toYaml }}
{{- else }}
  {{- pick (dig "spec" "template" "metadata" "annotations" dict $running) $name | toYaml }}
{{- end }}
{{- end }}

{{/* An entry of a container's env. Takes (list VARIABLE CREDENTIAL). */}}
{{- define "sidecar.secretVariable" -}}
- name: {{ first . }}
  valueFrom:
    secretKeyRef:
      {{- pick (last .) "name" "key" "optional" | toYaml | nindent 6 }}
{{- end }}

{{/* The configuration in two parts, as JSON: `config` for the ConfigMap, and the `literals` taken out of it. */}}
{{- define "sidecar.splitConfig" -}}
{{- $parts := dict "config" (include "sidecar.config" . | fromJson) "literals" dict }}
{{- include "sidecar.moveLiterals" (list $parts.config "" $parts.literals) }}
{{- toJson $parts }}
{{- end }}

{{/* Walks a block and swaps each literal secret for a file: reference. Takes (list BLOCK PATH LITERALS). */}}
{{- define "sidecar.moveLiterals" -}}
{{- $block := index . 0 }}
{{- $parent := index . 1 }}
{{- $literals := index . 2 }}
{{- $proxyPath := `^(/(mcpServers|servers|agents)/[^/]+)?/proxy$` }}
{{- $secretPaths := list
  `/(apiKey|authorizationToken|clientSecret|password|sessionSecret)$`
  `^/(mcpServers|servers|agents|providers)/[^/]+/(headers|env)/`
  `^/users/inline/.+/credentials/`
  `^/redis/url$`
  `^/encryptionKey(/\d+)?$`
  $proxyPath }}
{{- range $key, $value := $block }}
  {{- $path := printf "%s/%s" $parent $key }}
  {{- if kindIs "map" $value }}
    {{- include "sidecar.moveLiterals" (list $value $path $literals) }}
  {{- else if and (kindIs "slice" $value) (eq $path "/encryptionKey") }}
    {{- /* Only a block's values can be replaced, so each key of the list is moved as a block of its own. */}}
    {{- $moved := list }}
    {{- range $index, $item := $value }}
      {{- $one := dict (toString $index) $item }}
      {{- include "sidecar.moveLiterals" (list $one $path $literals) }}
      {{- $moved = concat $moved (values $one) }}
    {{- end }}
    {{- $_ := set $block $key $moved }}
  {{- else if kindIs "slice" $value }}
    {{- range $index, $item := $value }}
      {{- /* By name, so that reordering users never points one at another's file. */}}
      {{- if kindIs "map" $item }}
        {{- include "sidecar.moveLiterals" (list $item (printf "%s/%v" $path ($item.name | default $index)) $literals) }}
      {{- end }}
    {{- end }}
  {{- else }}
    {{- $text := include "sidecar.text" $value }}
    {{- if or (kindIs "invalid" $value) (regexMatch `^($|env:|file:|urn:k8s:secret:)` $text) }}
    {{- else if and (regexMatch (printf "(?i)%s" $proxyPath) $path) (regexMatch `(?i)^(env|false|no|off)$` $text) }}
    {{- else if regexMatch (printf "(?i)%s" (join "|" $secretPaths)) $path }}
      {{- $readable := regexReplaceAll `[^\w-]+` (trimPrefix "/" $path) "." | trunc 200 }}
      {{- $file := printf "%s.%s" $readable (sha256sum $path | trunc 8) }}
      {{- $_ := set $literals $file (trimPrefix "literal:" $text) }}
      {{- $_ := set $block $key (printf "file:/etc/sidecar/literals/%s" $file) }}
    {{- else if regexMatch `(?i)^\s*\w+://([^/?#]*@|.*[?&][\w.-]*(key|token|secret|password|sig|signature)=)` $text }}
      {{- fail (printf "config%s holds a credential, and a URL would be stored in the ConfigMap. Use authorizationToken or headers, or leave url out and set SIDECAR_MCP_SERVERS__NAME__URL (or SIDECAR_AGENTS__NAME__URL) from a Secret under extraEnv." (replace "/" "." $path)) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}
