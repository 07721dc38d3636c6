apiVersion: v1
kind: ServiceAccount
metadata:
  name: quotaview
  namespace: karmada-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: quotaview:server
rules:
- apiGroups: [work.karmada.io]
  resources: [resourcebindings]
  verbs: [list, watch]
- apiGroups: [policy.karmada.io]
  resources: [federatedresourcequotas]
  verbs: [list, watch]
- apiGroups: [cluster.karmada.io]
  resources: [clusters]
  verbs: [list, watch]
# For the status controller and for admission.
- apiGroups: [policy.karmada.io]
  resources: [federatedresourcequotas/status]
  verbs: [patch]
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: quotaview:server
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: quotaview:server
subjects:
- kind: ServiceAccount
  name: quotaview
  namespace: karmada-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: quotaview:auth-delegator
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:auth-delegator
subjects:
- kind: ServiceAccount
  name: quotaview
  namespace: karmada-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: quotaview:auth-reader
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: extension-apiserver-authentication-reader
subjects:
- kind: ServiceAccount
  name: quotaview
  namespace: karmada-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: quotaview:leader-election
  namespace: karmada-system
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [quotaview]
  verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: quotaview:leader-election
  namespace: karmada-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: quotaview:leader-election
subjects:
- kind: ServiceAccount
  name: quotaview
  namespace: karmada-system
