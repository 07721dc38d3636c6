apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: quotaview:budget
  labels:
    app.kubernetes.io/name: quotaview
rules:
- apiGroups: [budget.quotaview.io]
  resources: [quotabudgets]
  verbs: [list, watch]
- apiGroups: [budget.quotaview.io]
  resources: [quotabudgets/status]
  verbs: [update]
- apiGroups: [""]
  resources: [namespaces]
  verbs: [list, watch]
- apiGroups: [policy.karmada.io]
  resources: [federatedresourcequotas]
  verbs: [create]
- apiGroups: [policy.karmada.io]
  resources: [federatedresourcequotas]
  resourceNames: [quota-budget]
  verbs: [patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: quotaview:budget
  labels:
    app.kubernetes.io/name: quotaview
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: quotaview:budget
subjects:
- kind: ServiceAccount
  name: quotaview
  namespace: karmada-system
