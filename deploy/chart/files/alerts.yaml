# Every replica exports every quota. So each rule compares within a replica first, and then takes
# the max or min over replicas, never their sum.
groups:
- name: quotaview-quotas
  rules:
  - alert: FederatedQuotaNearLimit
    # A full quota is near its limit too. The bound is a hair under 0.9, since 0.09 / 0.1 is as well.
    expr: |
      max by (namespace, quota, resource) (
        quotaview_quota{type="used"} / ignoring (type) (quotaview_quota{type="hard"} > 0)
      ) >= 0.899999999999 <= 1
    for: 15m
    labels:
      severity: info
    annotations:
      summary: A quota is nearly or fully used.
      description: >-
        Quota {{ $labels.namespace }}/{{ $labels.quota }} has used {{ $value | humanizePercentage }} of its
        {{ $labels.resource }}. See what uses it: kubectl get workloadusages -n {{ $labels.namespace }}

  - alert: FederatedQuotaExceeded
    # A difference, not a ratio, so that it covers a limit of 0.
    expr: |
      max by (namespace, quota, resource) (
        quotaview_quota{type="used"} - ignoring (type) quotaview_quota{type="hard"}
      ) > 0
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: A namespace uses more than its quota.
      description: >-
        Quota {{ $labels.namespace }}/{{ $labels.quota }} is exceeded by {{ $value | humanize }}
        {{ $labels.resource }}. Raise the limit, or scale down some of: kubectl get workloadusages -n {{ $labels.namespace }}

  - alert: FederatedQuotaBlocksWorkloads
    # All quotas of a namespace count the same workloads.
    expr: max by (namespace) (quotaview_quota_blocked_workloads) > 0
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: Workloads are waiting for quota.
      description: >-
        A quota blocks {{ $value }} of the workloads in {{ $labels.namespace }}. See what they are short by:
        kubectl get workloadusages -n {{ $labels.namespace }} --field-selector status.state=Blocked

  - alert: FederatedQuotaStatusDrift
    expr: max by (namespace, quota) (quotaview_quota_status_drift) > 0
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: A quota's stored status is wrong, and admission relies on it.
      description: >-
        The status of quota {{ $labels.namespace }}/{{ $labels.quota }} differs from what its bindings use.
        Its warning says what to do: kubectl get quotausage -n {{ $labels.namespace }} {{ $labels.quota }} -o yaml

# While one of the last two fires, the rules above have no data and are silent.
- name: quotaview-server
  rules:
  - alert: QuotaviewInputStale
    expr: sum by (input) (quotaview_input_stale) > 0
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: quotaview can't keep up its copy of an input.
      description: >-
        The copy of {{ $labels.input }} is out of date on {{ $value }} of quotaview's replicas. Their logs say why.

  - alert: QuotaviewNotAnswering
    expr: min(max without (input) (quotaview_input_stale{input=~"bindings|quotas"})) > 0
    for: 5m
    labels:
      severity: critical
    annotations:
      summary: No replica of quotaview has current figures.
      description: Every replica lacks current bindings or quotas, and refuses requests. Check the Karmada API server.

  - alert: QuotaviewAbsent
    expr: absent(quotaview_input_stale)
    for: 10m
    labels:
      severity: critical
    annotations:
      summary: Prometheus gets no metrics from quotaview.
      description: Check that it runs, and that Prometheus has a token of the Karmada API server with the role quotaview:metrics-reader.
