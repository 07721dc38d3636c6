# Required, since no image is published. Build one with deploy/Dockerfile.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 2
# For 100,000 bindings and 1,000 quotas. docs/performance.md has the sizing rule.
resources:
  requests:
    cpu: 50m
    memory: 64Mi
  limits:
    memory: 256Mi

karmada:
  # Where pods reach the Karmada API server. If empty, install.sh looks for its Service.
  server: ""
  # Set by install.sh, so that pods restart when their credentials change.
  credentialsChecksum: ""

# The host cluster's DNS domain.
clusterDomain: cluster.local

# Keep the status of FederatedResourceQuotas in step.
status:
  enabled: true

# Stamp quotas from QuotaBudgets.
budgets:
  enabled: false

# Let whoever has view, edit or admin in a namespace read its usage.
tenants:
  enabled: false

# Refuse bindings that would exceed a quota.
admission:
  enabled: false
  # A ConfigMap with the key ca.crt. Callers of the webhook then need a certificate from that CA.
  clientCAConfigMap: ""
  # A call to the webhook reserves quota, so only the Karmada API server should reach it.
  networkPolicy:
    enabled: true
    # These match its pods in this namespace. If it is on the host network, give an ipBlock.
    from:
    - podSelector:
        matchLabels:
          app: karmada-apiserver
    - podSelector:
        matchLabels:
          app.kubernetes.io/name: karmada-apiserver

certificate:
  # Of the self-managed certificate. It is long because Prometheus holds a copy of its CA.
  lifetime: 87600h
  # Serve tls.crt and tls.key of this Secret in the host cluster instead. It needs ca.crt too.
  secretName: ""
  # Or have cert-manager issue that Secret, for example {name: my-ca, kind: ClusterIssuer}.
  issuerRef: {}

# A ServiceMonitor, a PrometheusRule and a Grafana dashboard. Needs the Prometheus Operator.
monitoring:
  enabled: false
  interval: 30s
  # What your Prometheus selects ServiceMonitors and rules by.
  labels: {}
  alerts: true
  dashboard: true
  # What Grafana's sidecar selects ConfigMaps by.
  dashboardLabels:
    grafana_dashboard: "1"

# More flags of `quotaview serve`, such as --logging-format=json.
extraArgs: []
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
