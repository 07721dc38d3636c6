# Needs a server that runs with --controllers=*,budget.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
- crd.yaml
- rbac.yaml
