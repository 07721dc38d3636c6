# What must exist before the server starts.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
labels:
- pairs:
    app.kubernetes.io/name: quotaview
resources:
- identity.yaml
- token.yaml
- certificate.yaml
- reader.yaml
- service.yaml
