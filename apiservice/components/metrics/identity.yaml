apiVersion: v1
kind: ServiceAccount
metadata:
  name: quotaview-metrics
  namespace: karmada-system
  labels:
    app.kubernetes.io/name: quotaview
---
apiVersion: v1
kind: Secret
metadata:
  name: quotaview-metrics-token
  namespace: karmada-system
  labels:
    app.kubernetes.io/name: quotaview
  annotations:
    kubernetes.io/service-account.name: quotaview-metrics
type: kubernetes.io/service-account-token
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: quotaview:metrics-reader
  labels:
    app.kubernetes.io/name: quotaview
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: quotaview:metrics-reader
subjects:
- kind: ServiceAccount
  name: quotaview-metrics
  namespace: karmada-system
