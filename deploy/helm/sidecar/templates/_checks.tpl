{{/* Stops the render, with the reason, where the values cannot give a working fleet. */}}
{{- define "sidecar.checkConfig" -}}
{{- $config := .Values.config | default dict }}

{{- if or $config.http $config.spec }}
  {{- fail "config is wrapped for Traefik, so the chart cannot add to it. Put the plugin's own block (mcpServers, groups, users) directly under config." }}
{{- end }}
{{- range $written := keys $config }}
  {{- range list "allowedHosts" "dataDir" "encryptionKey" "groups" "jwt" "listen" "login" "metrics" "publicUrl" "redis" "rules" "sessionSecret" "tls" "users" }}
    {{- if and (ne . $written) (eq (lower .) (lower $written)) }}
      {{- fail (printf "config.%s must be spelt %s, because the chart reads it too." $written .) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- range $key, $block := pick $config "groups" "metrics" "redis" "users" }}
  {{- if not (or (kindIs "map" $block) (kindIs "invalid" $block)) }}
    {{- fail (printf "config.%s must be a block of keys. docs/configuration.md lists them." $key) }}
  {{- end }}
{{- end }}
{{- $files := $config.mcpServersFrom | default list }}
{{- range kindIs "string" $files | ternary (toString $files | splitList ",") $files }}
  {{- if not (regexMatch `^\s*(/|\.\./|$)` (toString .)) }}
    {{- fail (printf "config.mcpServersFrom has %v, but nothing is beside the configuration in the pod. Mount the file with secretMounts or extraVolumes, and give its absolute path." .) }}
  {{- end }}
{{- end }}
{{- range $name, $server := include "sidecar.servers" . | fromJson }}
  {{- $pin := $server.pin | default "" | toString }}
  {{- if not (or (regexMatch `^(/|\.\./|$)` $pin) (hasKey ($.Values.pinFiles | default dict) (clean $pin))) }}
    {{- fail (printf "config.mcpServers.%s.pin is %s, which is not in pinFiles. Add it with --set-file 'pinFiles.%s=FILE', or mount it and give its absolute path." $name $pin (clean $pin | replace "." `\.`)) }}
  {{- end }}
{{- end }}

{{- $listen := include "sidecar.listen" . }}
{{- $metricsListen := include "sidecar.metricsListen" . }}
{{- range $key, $address := dict "listen" $listen "metrics.listen" $metricsListen }}
  {{- if not (regexMatch `^(0\.0\.0\.0|\[::\])?:[1-9][0-9]*$` $address) }}
    {{- fail (printf "config.%s is %s, but must be :PORT, so that it can be reached from outside the pod. Change or remove it." $key $address) }}
  {{- end }}
{{- end }}
{{- if eq (splitList ":" $listen | last) (splitList ":" $metricsListen | last) }}
  {{- fail (printf "config.listen and config.metrics.listen (%s) have the same port. Change one." $metricsListen) }}
{{- end }}
{{- if and .Values.serviceMonitor.enabled (eq (toString ($config.metrics).enabled) "false") }}
  {{- fail "serviceMonitor.enabled has nothing to scrape while config.metrics.enabled is false." }}
{{- end }}

{{- $scaling := .Values.autoscaling }}
{{- if and $scaling.enabled (gt (int $scaling.minReplicas) (int $scaling.maxReplicas)) }}
  {{- fail "autoscaling.minReplicas is above autoscaling.maxReplicas." }}
{{- end }}
{{- if not (or .Values.redis.enabled (include "sidecar.hasOutsideRedis" .)) }}
  {{- $most := ternary $scaling.maxReplicas .Values.replicaCount $scaling.enabled | int }}
  {{- if gt $most 1 }}
    {{- fail (printf "%d replicas need a Redis: without one, each would count alone and every limit would be %d times as high. Set redis.enabled=true, name your own under config.redis, or run one replica." $most $most) }}
  {{- end }}
  {{- if $config.redis }}
    {{- fail "config.redis has no address, url or sentinel, and redis.enabled is false. Add one, or remove the block." }}
  {{- end }}
{{- end }}
{{- with include "sidecar.dataDir" . }}
  {{- $directory := printf "%s/" (clean .) }}
  {{- $isWritable := hasPrefix "/tmp/" $directory }}
  {{- range $.Values.extraVolumeMounts }}
    {{- if and (not .readOnly) (hasPrefix (printf "%s/" (clean (toString .mountPath))) $directory) }}{{ $isWritable = true }}{{ end }}
  {{- end }}
  {{- if not $isWritable }}
    {{- fail (printf "config.dataDir is %s, where the pod has no writable volume. Mount one there with extraVolumes and extraVolumeMounts, and give its absolute path." .) }}
  {{- end }}
{{- end }}
{{- if include "sidecar.bundlesRedis" . }}
  {{- range list "password" "username" "tls" "caFile" "cluster" }}
    {{- if include "sidecar.setting" (list $ "redis" .) }}
      {{- fail (printf "config.redis.%s does not apply to the bundled Redis, whose password is generated or comes from redis.existingSecret. Remove it, or add the address of your own Redis." .) }}
    {{- end }}
  {{- end }}
{{- end }}

{{- if and .Values.redis.existingSecret (include "sidecar.setting" (list . "redis" "password")) }}
  {{- fail "config.redis.password and redis.existingSecret are both set. Keep one." }}
{{- end }}
{{- if and .Values.sessionSecret.existingSecret $config.sessionSecret }}
  {{- fail "config.sessionSecret and sessionSecret.existingSecret are both set. Keep one." }}
{{- end }}
{{- if and (.Values.encryptionKey).existingSecret $config.encryptionKey }}
  {{- fail "config.encryptionKey and encryptionKey.existingSecret are both set. Keep one." }}
{{- end }}
{{- if and (include "sidecar.hasEncryptionVariable" .Values.extraEnv) (include "sidecar.encryptionKeys" . | fromJsonArray) }}
  {{- fail "SIDECAR_ENCRYPTION_KEY in extraEnv would replace the chart's encryptionKey, and the records that it signed would be ignored. Keep one." }}
{{- end }}
{{- if include "sidecar.hasAdminUser" . }}
  {{- range ($config.users).inline }}
    {{- if eq (toString .name) "admin" }}
      {{- fail "config.users has a user named admin, which adminUser.create would add again. Rename it, or set adminUser.create=false." }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}
