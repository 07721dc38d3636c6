# Unit tests for promtool. Replicas are pods a and b. Alerts that aren't listed must not fire.
rule_files: [../../../deploy/chart/files/alerts.yaml]
evaluation_interval: 1m
tests:
- name: near limit and exceeded
  interval: 1m
  input_series:
  - {series: 'quotaview_quota{pod="a",namespace="roomy",quota="q",resource="cpu",type="hard"}', values: 100x20}
  - {series: 'quotaview_quota{pod="b",namespace="roomy",quota="q",resource="cpu",type="hard"}', values: 100x20}
  - {series: 'quotaview_quota{pod="a",namespace="roomy",quota="q",resource="cpu",type="used"}', values: 89.999x20}
  - {series: 'quotaview_quota{pod="b",namespace="roomy",quota="q",resource="cpu",type="used"}', values: 89.999x20}
  - {series: 'quotaview_quota{pod="a",namespace="roomy",quota="q",resource="cpu",type="pending"}', values: 50x20}
  - {series: 'quotaview_quota{pod="a",namespace="roomy",quota="q",resource="pods",type="hard"}', values: 3x20}
  - {series: 'quotaview_quota{pod="a",namespace="near",quota="q",resource="cpu",type="hard"}', values: 0.1x20}
  - {series: 'quotaview_quota{pod="a",namespace="near",quota="q",resource="cpu",type="used"}', values: 0.09x20}
  - {series: 'quotaview_quota{pod="a",namespace="full",quota="q",resource="cpu",type="hard"}', values: 4x20}
  - {series: 'quotaview_quota{pod="b",namespace="full",quota="q",resource="cpu",type="hard"}', values: 4x20}
  - {series: 'quotaview_quota{pod="a",namespace="full",quota="q",resource="cpu",type="used"}', values: 4x20}
  - {series: 'quotaview_quota{pod="b",namespace="full",quota="q",resource="cpu",type="used"}', values: 4x20}
  # Replica a goes away halfway, which must not restart the wait.
  - {series: 'quotaview_quota{pod="a",namespace="over",quota="q",resource="cpu",type="hard"}', values: 4x2 stale}
  - {series: 'quotaview_quota{pod="b",namespace="over",quota="q",resource="cpu",type="hard"}', values: 4x20}
  - {series: 'quotaview_quota{pod="a",namespace="over",quota="q",resource="cpu",type="used"}', values: 6x2 stale}
  - {series: 'quotaview_quota{pod="b",namespace="over",quota="q",resource="cpu",type="used"}', values: 6x20}
  - {series: 'quotaview_quota{pod="a",namespace="kept-ban",quota="q",resource="cpu",type="hard"}', values: 0x20}
  - {series: 'quotaview_quota{pod="a",namespace="kept-ban",quota="q",resource="cpu",type="used"}', values: 0x20}
  - {series: 'quotaview_quota{pod="a",namespace="broken-ban",quota="q",resource="cpu",type="hard"}', values: 0x20}
  - {series: 'quotaview_quota{pod="b",namespace="broken-ban",quota="q",resource="cpu",type="hard"}', values: 0x20}
  - {series: 'quotaview_quota{pod="a",namespace="broken-ban",quota="q",resource="cpu",type="used"}', values: 1x20}
  - {series: 'quotaview_quota{pod="b",namespace="broken-ban",quota="q",resource="cpu",type="used"}', values: 1x20}
  alert_rule_test:
  - {eval_time: 14m, alertname: FederatedQuotaNearLimit}
  - eval_time: 15m
    alertname: FederatedQuotaNearLimit
    exp_alerts:
    - exp_labels: {severity: info, namespace: near, quota: q, resource: cpu}
      exp_annotations:
        summary: A quota is nearly or fully used.
        description: "Quota near/q has used 90% of its cpu. See what uses it: kubectl get workloadusages -n near"
    - exp_labels: {severity: info, namespace: full, quota: q, resource: cpu}
      exp_annotations:
        summary: A quota is nearly or fully used.
        description: "Quota full/q has used 100% of its cpu. See what uses it: kubectl get workloadusages -n full"
  - {eval_time: 4m, alertname: FederatedQuotaExceeded}
  - eval_time: 5m
    alertname: FederatedQuotaExceeded
    exp_alerts:
    - exp_labels: {severity: warning, namespace: over, quota: q, resource: cpu}
      exp_annotations:
        summary: A namespace uses more than its quota.
        description: "Quota over/q is exceeded by 2 cpu. Raise the limit, or scale down some of: kubectl get workloadusages -n over"
    - exp_labels: {severity: warning, namespace: broken-ban, quota: q, resource: cpu}
      exp_annotations:
        summary: A namespace uses more than its quota.
        description: "Quota broken-ban/q is exceeded by 1 cpu. Raise the limit, or scale down some of: kubectl get workloadusages -n broken-ban"

- name: blocked and drift
  interval: 1m
  input_series:
  - {series: 'quotaview_quota_blocked_workloads{pod="a",namespace="shop",quota="q"}', values: 3x10 0}
  - {series: 'quotaview_quota_blocked_workloads{pod="b",namespace="shop",quota="q"}', values: 3x10 0}
  - {series: 'quotaview_quota_blocked_workloads{pod="a",namespace="shop",quota="second"}', values: 3x10 0}
  - {series: 'quotaview_quota_blocked_workloads{pod="a",namespace="calm",quota="q"}', values: 0x11}
  - {series: 'quotaview_quota_status_drift{pod="a",namespace="shop",quota="q"}', values: 1x10 0}
  - {series: 'quotaview_quota_status_drift{pod="b",namespace="shop",quota="q"}', values: 1x10 0}
  - {series: 'quotaview_quota_status_drift{pod="a",namespace="calm",quota="q"}', values: 0x11}
  alert_rule_test:
  - eval_time: 10m
    alertname: FederatedQuotaBlocksWorkloads
    exp_alerts:
    - exp_labels: {severity: warning, namespace: shop}
      exp_annotations:
        summary: Workloads are waiting for quota.
        description: "A quota blocks 3 of the workloads in shop. See what they are short by: kubectl get workloadusages -n shop --field-selector status.state=Blocked"
  - {eval_time: 11m, alertname: FederatedQuotaBlocksWorkloads}
  - eval_time: 10m
    alertname: FederatedQuotaStatusDrift
    exp_alerts:
    - exp_labels: {severity: warning, namespace: shop, quota: q}
      exp_annotations:
        summary: A quota's stored status is wrong, and admission relies on it.
        description: "The status of quota shop/q differs from what its bindings use. Its warning says what to do: kubectl get quotausage -n shop q -o yaml"
  - {eval_time: 11m, alertname: FederatedQuotaStatusDrift}

- name: one replica goes stale, then the other, then both go away
  interval: 1m
  input_series:
  - {series: 'quotaview_input_stale{pod="a",input="bindings"}', values: 1x19 stale}
  - {series: 'quotaview_input_stale{pod="a",input="quotas"}', values: 0x19 stale}
  - {series: 'quotaview_input_stale{pod="b",input="bindings"}', values: 0x19 stale}
  - {series: 'quotaview_input_stale{pod="b",input="quotas"}', values: 0x9 1x9 stale}
  - {series: 'quotaview_input_stale{pod="a",input="clusters"}', values: 1x19 stale}
  - {series: 'quotaview_input_stale{pod="b",input="clusters"}', values: 1x19 stale}
  alert_rule_test:
  - eval_time: 9m
    alertname: QuotaviewInputStale
    exp_alerts:
    - exp_labels: {severity: warning, input: bindings}
      exp_annotations:
        summary: quotaview can't keep up its copy of an input.
        description: The copy of bindings is out of date on 1 of quotaview's replicas. Their logs say why.
    - exp_labels: {severity: warning, input: clusters}
      exp_annotations:
        summary: quotaview can't keep up its copy of an input.
        description: The copy of clusters is out of date on 2 of quotaview's replicas. Their logs say why.
  - {eval_time: 14m, alertname: QuotaviewNotAnswering}
  - eval_time: 15m
    alertname: QuotaviewNotAnswering
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations:
        summary: No replica of quotaview has current figures.
        description: Every replica lacks current bindings or quotas, and refuses requests. Check the Karmada API server.
  - {eval_time: 29m, alertname: QuotaviewAbsent}
  - eval_time: 30m
    alertname: QuotaviewAbsent
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations:
        summary: Prometheus gets no metrics from quotaview.
        description: Check that it runs, and that Prometheus has a token of the Karmada API server with the role quotaview:metrics-reader.
