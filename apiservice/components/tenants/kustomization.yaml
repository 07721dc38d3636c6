# Lets whoever has view, edit or admin in a namespace read its usage. That shows them the quota's
# limits, which Karmada's own view role doesn't.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
- patch: |-
    apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata:
      name: quotaview:reader
      labels:
        rbac.authorization.k8s.io/aggregate-to-view: "true"
