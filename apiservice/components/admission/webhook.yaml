# The certificate controller fills in caBundle.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: quotaview
  labels:
    app.kubernetes.io/name: quotaview
webhooks:
- name: resourcebinding.quotaview.io
  admissionReviewVersions: [v1]
  clientConfig:
    service:
      name: quotaview
      namespace: karmada-system
      port: 9443
      path: /validate-resourcebinding
  failurePolicy: Fail
  sideEffects: NoneOnDryRun
  timeoutSeconds: 10
  rules:
  - apiGroups: [work.karmada.io]
    apiVersions: [v1alpha2]
    operations: [CREATE, UPDATE]
    resources: [resourcebindings]
    scope: Namespaced
  # Other writes don't reach quotaview, so they go on while it is down.
  matchConditions:
  - name: charged-fields-change
    expression: >-
      oldObject == null
      ? object.?spec.?replicaRequirements.?resourceRequest.hasValue()
        || object.?spec.?components.hasValue()
        || object.?spec.?clusters.orValue([]).exists(c, c.?replicas.orValue(0) != 0)
      : object.?spec.?clusters.orValue([]) != oldObject.?spec.?clusters.orValue([])
        || object.?spec.?components.orValue([]) != oldObject.?spec.?components.orValue([])
        || object.?spec.?replicaRequirements.?resourceRequest.orValue({})
          != oldObject.?spec.?replicaRequirements.?resourceRequest.orValue({})
