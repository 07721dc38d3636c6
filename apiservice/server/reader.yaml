# For tenants: bind it in their namespace with a RoleBinding.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: quotaview:reader
rules:
- apiGroups: [usage.quotaview.io]
  resources: [quotausages, workloadusages]
  verbs: [get, list, watch]
---
# For operators: the cluster-wide views span tenants.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: quotaview:fleet-reader
rules:
- apiGroups: [usage.quotaview.io]
  resources: [quotausages, workloadusages, clusterusages, budgetusages]
  verbs: [get, list, watch]
---
# For Prometheus. The metrics span tenants too.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: quotaview:metrics-reader
rules:
- nonResourceURLs: [/metrics]
  verbs: [get]
