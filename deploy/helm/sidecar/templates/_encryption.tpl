{{/* The Secret entries that the chart adds to config.encryptionKey, in order, as a JSON list of credentials. */}}
{{- define "sidecar.encryptionKeys" -}}
{{- $values := .Values.encryptionKey | default dict }}
{{- $keys := list }}
{{- with $values.existingSecret }}
  {{- range include "sidecar.asList" ($values.existingSecretKey | default "encryption-key") | fromJsonArray }}
    {{- $keys = append $keys (dict "name" $values.existingSecret "key" .) }}
  {{- end }}
{{- end }}

{{- /* A generated key that exists stays, after any others: records are signed with it. */}}
{{- $generate := dig "generate" "auto" $values | toString }}
{{- $isKept := hasKey (include "sidecar.keptSecrets" . | fromJson) "encryption-key" }}
{{- $isGiven := or $keys (.Values.config).encryptionKey (include "sidecar.hasEncryptionVariable" .Values.extraEnv) }}
{{- $neededBy := ternary (include "sidecar.encryptingKey" .) "" (empty $isGiven) }}
{{- if and $neededBy (eq $generate "auto") .Values.sessionSecret.existingSecret (not $isKept) }}
  {{- /* Such values are written for `helm template`, where each render would make another key. */}}
  {{- fail (printf "config.%s needs an encryptionKey. Set encryptionKey.existingSecret, or encryptionKey.generate=true if Helm itself runs the upgrades. Gateways with a key ignore the keys and blocks that were stored without one, so sign those first: see \"The encryption key\" in docs/deploying.md." $neededBy) }}
{{- end }}
{{- if or (eq $generate "true") (and (eq $generate "auto") (or $isKept $neededBy)) }}
  {{- $keys = append $keys (dict "name" (include "sidecar.fullname" .) "key" "encryption-key" "generated" true) }}
{{- end }}
{{- range $index, $key := $keys }}
  {{- $_ := set $key "variable" (printf "ENCRYPTION_KEY_%d" (add1 $index)) }}
{{- end }}
{{- toJson $keys }}
{{- end }}

{{/* The path of a key under `config` that the gateway refuses without an encryptionKey, or nothing. */}}
{{- define "sidecar.encryptingKey" -}}
{{- $config := .Values.config | default dict }}
{{- $paths := list }}
{{- if $config.login }}{{ $paths = append $paths "login" }}{{ end }}
{{- range $name, $server := include "sidecar.servers" . | fromJson }}
  {{- if and (kindIs "map" $server.oauth) (eq ($server.oauth.grant | default "authorization_code") "authorization_code") }}
    {{- $paths = append $paths (printf "mcpServers.%s.oauth" $name) }}
  {{- end }}
{{- end }}
{{- range $index, $rule := $config.rules }}
  {{- if eq (toString $rule.action | lower) "approve" }}{{ $paths = append $paths (printf "rules[%d]" $index) }}{{ end }}
{{- end }}
{{- first $paths | default "" }}
{{- end }}

{{/* "true" if a container's env sets the configuration's encryptionKey. */}}
{{- define "sidecar.hasEncryptionVariable" -}}
{{- range . }}{{ if eq (toString .name) "SIDECAR_ENCRYPTION_KEY" }}true{{ end }}{{ end }}
{{- end }}

{{/* Stops an upgrade that gives running gateways their first key. Takes (list ROOT NEW_CONFIG). */}}
{{- define "sidecar.checkRecordsAreSigned" -}}
{{- $root := first . }}
{{- if and (last .).encryptionKey (not ($root.Values.encryptionKey).recordsAreSigned) }}
  {{- $fullname := include "sidecar.fullname" $root }}
  {{- $file := lookup "v1" "ConfigMap" $root.Release.Namespace $fullname | dig "data" "sidecar.yaml" "" }}
  {{- $running := fromYaml $file }}
  {{- if and (or $running.redis $running.dataDir) (not $running.encryptionKey) }}
    {{- fail "This upgrade turns encryptionKey on, and gateways with a key ignore the keys, blocks and other records that were stored without one. Sign them first: see \"The encryption key\" in docs/deploying.md. Then, or if there are none to keep, set encryptionKey.recordsAreSigned=true." }}
  {{- end }}
{{- end }}
{{- end }}
