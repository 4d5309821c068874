# The gateway's configuration, exactly as in its own file: mcpServers, agents, groups, users and the rest.
# A change is reloaded without a restart, except that listen, redis, metrics.listen, dataDir, encryptionKey and
# turning tls on or off roll the pods. A secret written as a literal is moved to a Secret, and the ConfigMap gets a
# file: reference to it.
config: {}

# How many gateways to run. More than one needs a Redis.
replicaCount: 2
# As in a Deployment. What is left out comes from a RollingUpdate with maxSurge 25% and maxUnavailable 0.
# With records in config.dataDir, the default is Recreate, since only one pod may use them.
strategy: {}
# As in a Deployment. Applies to the bundled Redis too.
revisionHistoryLimit: 10

# The gateway's image. None is published, so build one from the Dockerfile.
image:
  # Its name, with the registry.
  repository: mcp-a2a-sidecar
  # Empty is the chart's appVersion.
  tag: ""
  # A sha256: digest, which wins over the tag.
  digest: ""
  # Always, IfNotPresent or Never.
  pullPolicy: IfNotPresent

# Credentials for pulling images, as [{name: SECRET}].
imagePullSecrets: []

# Replaces the chart's name in the names and labels of objects.
nameOverride: ""
# Replaces RELEASE-sidecar as the start of every object's name.
fullnameOverride: ""
# Labels for every object.
commonLabels: {}
# Annotations for every object. An object's own win. For the pods of the gateways, use podAnnotations.
commonAnnotations: {}
# The cluster's DNS suffix. The Service's full name is added to config.allowedHosts, if that is set.
clusterDomain: cluster.local

# A first user, `admin`, who may reach every target and the admin API.
adminUser:
  # true, false, or auto: only while `config` has no users, jwt or login.
  create: auto
  # Let it also change things: block callers and tools, and make keys.
  write: false
  # A Secret that holds its API key. Empty generates a key once the user exists, and keeps it across upgrades.
  existingSecret: ""
  # The entry in that Secret.
  existingSecretKey: admin-key

# The secret that seals MCP session ids. Unused if `config` has a sessionSecret.
sessionSecret:
  # A Secret that holds it. Empty generates one and keeps it across upgrades.
  existingSecret: ""
  # The entry in that Secret.
  existingSecretKey: session-secret

# The key that encrypts tokens and signs records. login, users' own oauth accounts and rules that approve need one.
# Gateways with a key ignore the records that were stored without one: read "The encryption key" in docs/deploying.md.
encryptionKey:
  # true, false, or auto: once `config` needs a key and none is given. Upgrades keep a generated key until this is
  # false. Beside other keys it comes last, so that it only reads.
  generate: auto
  # A Secret that holds the key. Naming one turns the key on.
  existingSecret: ""
  # The entry in that Secret. To rotate, give a list of entries: the first writes, and all read.
  existingSecretKey: encryption-key
  # Lets an upgrade turn the key on. Set it once the stored records are signed, or if there are none to keep.
  recordsAreSigned: false

# Files from `sidecar check`, by name, for a server's `pin: NAME`. Give each as text, or with
# --set-file 'pinFiles.search\.pin\.json=search.pin.json'. They share the 1 MiB of the configuration's ConfigMap.
pinFiles: {}
# Names of Secrets to mount, for file:/etc/sidecar/secrets/NAME/ENTRY. A changed entry is reloaded.
secretMounts: []
# More variables, as in a container: for env:NAME secrets and OTEL_* settings.
extraEnv: []
# Whole Secrets or ConfigMaps as variables, as in a container.
extraEnvFrom: []
# More volumes, as in a pod.
extraVolumes: []
# Where to mount them, as in a container.
extraVolumeMounts: []
# As in a pod. They also run in the pod of `helm test`, which needs the same files as a gateway.
initContainers: []
# More containers in each gateway's pod. Each needs its own securityContext to fit the restricted profile.
extraContainers: []
# More objects for the release, each as a block or as YAML text. Both are Helm templates,
# so write {{`{{ .password }}`}} for braces that are meant for another program.
extraObjects: []

# debug, info, warning or error.
logLevel: info

# How a pod stops. Its grace period is the sum of these and 10 s.
shutdown:
  # How long it goes on serving while load balancers take it out.
  drainSeconds: 5
  # How long calls in flight then have to finish.
  timeoutSeconds: 30

# The bundled Redis: one pod with a password.
redis:
  # Run it, unless config.redis has the address, url or sentinel of another.
  enabled: true
  # A Secret that holds the password, of this Redis or of the other. Empty generates one for this Redis.
  existingSecret: ""
  # The entry in that Secret.
  existingSecretKey: redis-password
  # Any image with redis-server and redis-cli 6.2 or later.
  image:
    # Its name, with the registry.
    repository: docker.io/library/redis
    # Its version.
    tag: 7.2-alpine
    # A sha256: digest, which wins over the tag.
    digest: ""
    # Always, IfNotPresent or Never.
    pullPolicy: IfNotPresent
  # The most data to hold. Keep it under half of the memory limit.
  maxMemory: 96mb
  # Without a volume, running gateways restore the counts, keys and blocks after a restart of Redis.
  persistence:
    # Keep the data on a volume, so that counts and records survive a restart of everything at once.
    enabled: false
    # A PersistentVolumeClaim to use. Empty makes one, which is deleted with the release.
    existingClaim: ""
    # Empty is the cluster's default class.
    storageClass: ""
    # The size of the claim.
    size: 1Gi
  # As in a container.
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 256Mi}
  # As in a pod. Set the three ids to null where the platform assigns them, as OpenShift does.
  podSecurityContext:
    runAsNonRoot: true
    runAsUser: 999
    runAsGroup: 999
    fsGroup: 999
    seccompProfile: {type: RuntimeDefault}
  # As in a pod.
  nodeSelector: {}
  # As in a pod.
  tolerations: []

# The Service for callers. Metrics have a Service of their own, which is never exposed.
service:
  # ClusterIP, NodePort or LoadBalancer.
  type: ClusterIP
  # The port that callers use.
  port: 8080
  # Annotations for it.
  annotations: {}

# An Ingress. Its scheme, host and path become publicUrl, unless `config` has one.
ingress:
  # Create it.
  enabled: false
  # Empty is the cluster's default class.
  className: ""
  # The name that callers use. Required.
  host: ""
  # The path to serve under. It needs no rewriting.
  path: /
  # HTTPS at the Ingress.
  tls:
    # Turn it on.
    enabled: false
    # The Secret with the certificate. Empty is the controller's default certificate.
    secretName: ""
  # The defaults let long streams and large bodies through ingress-nginx. Other controllers ignore them.
  annotations:
    nginx.ingress.kubernetes.io/proxy-body-size: "0"
    nginx.ingress.kubernetes.io/proxy-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-read-timeout: "3600"
    nginx.ingress.kubernetes.io/proxy-request-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-send-timeout: "3600"

# A Gateway API route. It gives publicUrl when neither `config` nor an Ingress does.
httpRoute:
  # Create it.
  enabled: false
  # The Gateways to attach to, as in an HTTPRoute. Required.
  parentRefs: []
  # The names that callers use. The first is that of publicUrl. Required.
  hostnames: []
  # The path to serve under. It needs no rewriting.
  path: /
  # The scheme of the Gateway's listener, http or https.
  scheme: https
  # As in a route's rule. 0s lifts the total timeout, which would cut long streams.
  timeouts: {request: 0s}
  # Annotations for it.
  annotations: {}

# NetworkPolicies. The bundled Redis then takes connections only from the gateways.
networkPolicy:
  # Create them.
  enabled: false
  # The peers that may call. Empty is anyone.
  callers: []
  # The peers that may read metrics. Empty is any pod in the cluster.
  scrapers: []
  # Egress rules for targets, issuers, hooks, approvals.notifyUrl, clients' metadata documents and an outside Redis.
  # Empty is anywhere. DNS and the bundled Redis are added.
  egress: []

# A HorizontalPodAutoscaler, in place of replicaCount.
autoscaling:
  # Create it.
  enabled: false
  # The fewest gateways.
  minReplicas: 2
  # The most gateways.
  maxReplicas: 10
  # The CPU use to aim for, as a percentage of the request.
  targetCPUUtilizationPercentage: 80

# A PodDisruptionBudget for the gateways.
podDisruptionBudget:
  # Create it.
  enabled: true
  # How many may be evicted at once, as a number or a percentage.
  maxUnavailable: 1

# A ServiceMonitor for the Prometheus Operator.
serviceMonitor:
  # Create it.
  enabled: false
  # The time between scrapes. The alerts need 1m or less.
  interval: 15s
  # Labels by which your Prometheus selects it.
  labels: {}

# The alert rules, as a PrometheusRule that looks only at this release.
prometheusRule:
  # Create it.
  enabled: false
  # Labels by which your Prometheus selects it.
  labels: {}
  # Labels for every alert, for routing.
  alertLabels: {}
  # Names of alerts to leave out.
  disabledAlerts: []
  # Where your copy of docs/runbook.md is served. Each alert then links to its entry.
  runbookUrl: ""

# The Grafana dashboards, as a ConfigMap. They cover every release, so turn them on in one.
dashboards:
  # Create it.
  enabled: false
  # Labels by which Grafana's dashboard loader selects it.
  labels: {grafana_dashboard: "1"}
  # Annotations for it, such as a folder.
  annotations: {}

# The gateways' ServiceAccount. They never call the Kubernetes API, so no token is mounted.
serviceAccount:
  # Create it.
  create: true
  # Empty is the release's full name, or `default` when none is created.
  name: ""
  # Annotations for it.
  annotations: {}

# As in a container. A gateway uses at most one core. The memory limit must cover config.maxBufferedBytes twice.
resources:
  requests: {cpu: 250m, memory: 128Mi}
  limits: {memory: 768Mi}

# As in a container. Allows a minute to start.
startupProbe:
  httpGet: {path: /healthz, port: http}
  periodSeconds: 1
  failureThreshold: 60
# As in a container. Depends on neither Redis nor a target.
livenessProbe:
  httpGet: {path: /healthz, port: http}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
# As in a container. Fails once the pod is told to stop.
readinessProbe:
  httpGet: {path: /readyz, port: http}
  periodSeconds: 5
  timeoutSeconds: 3
  failureThreshold: 3

# As in a pod. Set the three ids to null where the platform assigns them, as OpenShift does.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
# As in a container. Applies to the bundled Redis too.
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

# As in a pod. A constraint with no labelSelector gets that of the gateways.
topologySpreadConstraints:
  - {topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}
  - {topologyKey: topology.kubernetes.io/zone, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}
# As in a pod.
nodeSelector: {}
# As in a pod.
tolerations: []
# As in a pod.
affinity: {}
# As in a pod. Applies to the bundled Redis too.
priorityClassName: ""
# Labels for the gateways' pods.
podLabels: {}
# Annotations for the gateways' pods.
podAnnotations: {}
