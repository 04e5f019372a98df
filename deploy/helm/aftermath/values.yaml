image:
  # Required: where you pushed the image that the Dockerfile builds.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Set tls.secretName or allowPlaintext.
tls:
  # A Secret with tls.crt and tls.key, for the name by which clients call the Service. A renewal needs no restart.
  secretName: ""
  # A Secret with ca.crt, which may be the same one. Clients must then show a certificate that it signed.
  clientCaSecretName: ""
allowPlaintext: false

gpu:
  # Off, the pods ask for no GPU and serve on the CPU.
  enabled: true
  # What the device plugin calls it, such as nvidia.com/mig-1g.10gb.
  resourceName: nvidia.com/gpu

# The server's flags, without their dashes. They win over those that the chart sets.
flags:
  log-requests: failed
  # Clients look for new pods when a connection ends.
  max-connection-age-ms: 30000
  # A stopping pod serves this much longer. Keep it above the time for which the cluster's DNS caches an answer, or
  # clients may know only pods that are gone.
  drain-delay-ms: 35000
  drain-timeout-ms: 20000

# Operators with their parameters, under names: the contents of a --presets file.
presets: {}

# The CPU request sets --threads. The memory covers the server's default limits under full load.
resources:
  requests:
    cpu: 2
    memory: 4Gi
  limits:
    memory: 4Gi

# Unused with autoscaling.
replicas: 2

rollout:
  # With no spare GPU in the cluster, swap these two.
  maxSurge: 1
  maxUnavailable: 0
  # A version that fails on its first calls then replaces no pod.
  minReadySeconds: 10

# Needs the Prometheus adapter, with the rule in deploy/helm/prometheus-adapter.yaml.
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 8
  # The mean wait for a slot that the autoscaler holds the pods to.
  queueMilliseconds: 1

disruptionBudget:
  enabled: true
  maxUnavailable: 1

# Lists of NetworkPolicy peers; an empty one admits nobody. The pods themselves can open no connection.
networkPolicy:
  enabled: true
  clients:
    - podSelector: {}
  scrapers:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: monitoring

# Needs the Prometheus operator.
serviceMonitor:
  enabled: false
  interval: 15s
  # What your Prometheus selects ServiceMonitors by, such as release: kube-prometheus-stack.
  labels: {}

podLabels: {}
podAnnotations: {}
nodeSelector: {}
affinity: {}
tolerations: []
runtimeClassName: ""
priorityClassName: ""
