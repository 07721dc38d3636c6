# The certificate controller fills in caBundle.
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  name: v1alpha1.usage.quotaview.io
spec:
  group: usage.quotaview.io
  version: v1alpha1
  groupPriorityMinimum: 2000
  versionPriority: 10
  service:
    name: quotaview
    namespace: karmada-system
    port: 443
