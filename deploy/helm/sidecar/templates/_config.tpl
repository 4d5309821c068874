{{/* The value `config` with what the chart adds, as JSON. It may still hold literal secrets. */}}
{{- define "sidecar.config" -}}
{{- include "sidecar.checkConfig" . }}
{{- $config := deepCopy (.Values.config | default dict) }}
{{- $credentials := include "sidecar.credentials" . | fromJson }}
{{- range $key := keys $config }}
  {{- /* Helm has already expanded the anchors that x- keys hold, and listen is given as a flag. */}}
  {{- if or (hasPrefix "x-" $key) (eq $key "listen") }}
    {{- $_ := unset $config $key }}
  {{- end }}
{{- end }}

{{- $added := dict "metrics" (dict "listen" (include "sidecar.metricsListen" .)) }}
{{- with include "sidecar.publicUrl" . }}
  {{- $_ := set $added "publicUrl" . }}
{{- end }}
{{- if $credentials.SESSION_SECRET }}
  {{- $_ := set $added "sessionSecret" "env:SESSION_SECRET" }}
{{- end }}
{{- if include "sidecar.bundlesRedis" . }}
  {{- $_ := set $added "redis" (dict "address" (printf "%s-redis:6379" (include "sidecar.fullname" .))) }}
{{- end }}
{{- if $credentials.REDIS_PASSWORD }}
  {{- $_ := merge $added (dict "redis" (dict "password" "env:REDIS_PASSWORD")) }}
{{- end }}
{{- $config = merge $config $added }}
{{- range include "sidecar.encryptionKeys" . | fromJsonArray }}
  {{- $earlier := include "sidecar.asList" ($config.encryptionKey | default list) | fromJsonArray }}
  {{- $_ := set $config "encryptionKey" (append $earlier (printf "env:%s" .variable)) }}
{{- end }}

{{- if include "sidecar.hasAdminUser" . }}
  {{- $admin := dict "name" "admin" "group" "chart-admin" "admin" (empty .Values.adminUser.write | ternary true "write") "apiKey" "env:SIDECAR_ADMIN_KEY" }}
  {{- $_ := merge $config (dict "groups" (dict "chart-admin" dict) "users" dict) }}
  {{- $_ := set $config.users "inline" (append ($config.users.inline | default list) $admin) }}
{{- end }}

{{- /* With no allowedHosts the gateway takes any name, so only a list that exists needs the chart's names. */}}
{{- with $config.allowedHosts }}
  {{- $hosts := . }}
  {{- if kindIs "string" . }}{{ $hosts = nospace . | splitList "," }}{{ end }}
  {{- $_ := set $config "allowedHosts" (concat $hosts (include "sidecar.hostNames" $ | fromJsonArray) | uniq) }}
{{- end }}
{{- toJson $config }}
{{- end }}

{{/* The value at a path under `config`, as text, or nothing. Takes (list ROOT KEY...). */}}
{{- define "sidecar.setting" -}}
{{- $value := (first .).Values.config }}
{{- range rest . }}
  {{- if kindIs "map" $value }}{{ $value = index $value . }}{{ else }}{{ $value = "" }}{{ end }}
{{- end }}
{{- if $value }}{{ $value }}{{ end }}
{{- end }}

{{/* The entries of config.mcpServers and config.servers that are blocks, by name, as JSON. */}}
{{- define "sidecar.servers" -}}
{{- $servers := dict }}
{{- range $block := pick (.Values.config | default dict) "mcpServers" "servers" }}
  {{- range $name, $server := kindIs "map" $block | ternary $block dict }}
    {{- if kindIs "map" $server }}{{ $_ := set $servers $name $server }}{{ end }}
  {{- end }}
{{- end }}
{{- toJson $servers }}
{{- end }}

{{- define "sidecar.listen" -}}
{{ include "sidecar.setting" (list . "listen") | default ":8080" }}
{{- end }}

{{/* What the port for callers speaks. */}}
{{- define "sidecar.scheme" -}}
{{ include "sidecar.setting" (list . "tls") | empty | ternary "http" "https" }}
{{- end }}

{{- define "sidecar.metricsListen" -}}
{{ include "sidecar.setting" (list . "metrics" "listen") | default ":9090" }}
{{- end }}

{{- define "sidecar.metricsPath" -}}
{{ include "sidecar.setting" (list . "metrics" "path") | default "/metrics" }}
{{- end }}

{{- define "sidecar.publicUrl" -}}
{{- $ingress := .Values.ingress }}
{{- $route := .Values.httpRoute }}
{{- if include "sidecar.setting" (list . "publicUrl") }}
  {{- .Values.config.publicUrl | trimSuffix "/" }}
{{- else if $ingress.enabled }}
  {{- printf "%s://%s%s" (ternary "https" "http" $ingress.tls.enabled) $ingress.host $ingress.path | trimSuffix "/" }}
{{- else if $route.enabled }}
  {{- printf "%s://%s%s" $route.scheme (first $route.hostnames) $route.path | trimSuffix "/" }}
{{- end }}
{{- end }}

{{/* Where clients look for the metadata of sign-in, outside the path that is served, as JSON. Takes (list ROOT PATH). */}}
{{- define "sidecar.wellKnownPaths" -}}
{{- $paths := list }}
{{- $prefix := last . | trimSuffix "/" }}
{{- if and $prefix (include "sidecar.setting" (list (first .) "login")) }}
  {{- range list "oauth-authorization-server" "oauth-protected-resource" }}
    {{- $paths = append $paths (printf "/.well-known/%s%s" . $prefix) }}
  {{- end }}
{{- end }}
{{- toJson $paths }}
{{- end }}

{{/* The hosts of the issuers, hooks and notifyUrl under `config`, as JSON. */}}
{{- define "sidecar.serviceHosts" -}}
{{- $config := .Values.config | default dict }}
{{- $urls := list ($config.login).issuer ($config.approvals).notifyUrl }}
{{- range include "sidecar.asList" ($config.jwt | default list) | fromJsonArray }}{{ $urls = append $urls (.jwksUrl | default .issuer) }}{{ end }}
{{- range include "sidecar.servers" . | fromJson }}{{ $urls = append $urls (.oauth).issuer }}{{ end }}
{{- range $config.hooks }}{{ $urls = append $urls .url }}{{ end }}
{{- $hosts := list }}
{{- range $urls }}{{ $hosts = append $hosts (toString . | regexFind `^https?://[^/?#]+`) }}{{ end }}
{{- compact $hosts | uniq | toJson }}
{{- end }}

{{/* Every name by which the chart makes the gateway reachable, as JSON. */}}
{{- define "sidecar.hostNames" -}}
{{- $service := include "sidecar.fullname" . }}
{{- $qualified := printf "%s.%s" $service .Release.Namespace }}
{{- $names := list $service $qualified (printf "%s.svc" $qualified) (printf "%s.svc.%s" $qualified .Values.clusterDomain) }}
{{- if .Values.ingress.enabled }}{{ $names = append $names .Values.ingress.host }}{{ end }}
{{- if .Values.httpRoute.enabled }}{{ $names = concat $names .Values.httpRoute.hostnames }}{{ end }}
{{- toJson $names }}
{{- end }}

{{/* Each of the next three is "true" or empty. */}}
{{- define "sidecar.hasOutsideRedis" -}}
{{- $places := list }}
{{- range list "address" "url" "sentinel" }}
  {{- $places = append $places (include "sidecar.setting" (list $ "redis" .)) }}
{{- end }}
{{- if compact $places }}true{{ end }}
{{- end }}

{{- define "sidecar.bundlesRedis" -}}
{{- if and .Values.redis.enabled (not (include "sidecar.hasOutsideRedis" .)) }}true{{ end }}
{{- end }}

{{- define "sidecar.hasAdminUser" -}}
{{- $callers := list (include "sidecar.setting" (list . "jwt")) (include "sidecar.setting" (list . "login")) }}
{{- range list "inline" "file" "anonymousGroup" }}
  {{- $callers = append $callers (include "sidecar.setting" (list $ "users" .)) }}
{{- end }}
{{- $create := toString .Values.adminUser.create }}
{{- if or (eq $create "true") (and (eq $create "auto") (not (compact $callers))) }}true{{ end }}
{{- end }}

{{/* config.dataDir where records are kept in it, which is when there is no Redis. */}}
{{- define "sidecar.dataDir" -}}
{{- if not (or .Values.redis.enabled (include "sidecar.hasOutsideRedis" .)) }}
  {{- include "sidecar.setting" (list . "dataDir") }}
{{- end }}
{{- end }}
