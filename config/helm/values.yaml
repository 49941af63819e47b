image:
  repository: herdless # built from the Dockerfile, and pushed to your own registry
  tag: "" # the chart's appVersion unless set
  pullPolicy: IfNotPresent

# The text of herdless.toml. Give it with `--set-file config=herdless.toml`. The chart sets the two listeners' addresses.
config: ""

# An existing Secret. It holds HERDLESS_ADMIN_TOKEN, and any other variable that the config names.
secretName: herdless

# More than one needs Redis, or each has its own cache and does not hear the others' purges.
replicas: 1

service:
  type: ClusterIP
  port: 80

resources:
  requests: { cpu: 250m, memory: 768Mi }
  limits: { memory: 768Mi } # 512 MiB with the default settings, plus connections

# How long a pod keeps serving while it is taken out of the Service.
leaveSeconds: 5
# Longer than leaveSeconds, server.drain_delay and server.drain_timeout together.
terminationGracePeriodSeconds: 30

# Needs the Prometheus Operator.
podMonitor:
  enabled: false
  labels: {}

# For the files that the config names, such as certificates and keys. Both are as in a pod's spec.
extraVolumes: []
extraVolumeMounts: []

imagePullSecrets: []
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
