# Created empty, so that the server needs rights on this one Secret only.
apiVersion: v1
kind: Secret
metadata:
  name: quotaview-tls
  namespace: karmada-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: quotaview:certificate
  namespace: karmada-system
rules:
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [quotaview-tls]
  verbs: [list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: quotaview:certificate
  namespace: karmada-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: quotaview:certificate
subjects:
- kind: ServiceAccount
  name: quotaview
  namespace: karmada-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: quotaview:certificate
rules:
- apiGroups: [apiregistration.k8s.io]
  resources: [apiservices]
  resourceNames: [v1alpha1.usage.quotaview.io]
  verbs: [list, watch, patch]
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingwebhookconfigurations]
  resourceNames: [quotaview]
  verbs: [list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: quotaview:certificate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: quotaview:certificate
subjects:
- kind: ServiceAccount
  name: quotaview
  namespace: karmada-system
