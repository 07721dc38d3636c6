# An identity for Prometheus. quotaview checks tokens with Karmada, so one of the host cluster won't do.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
- identity.yaml
