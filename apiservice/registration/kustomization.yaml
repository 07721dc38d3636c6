# Apply this once the server is ready, and delete it first: an APIService with nothing behind it
# blocks every namespace deletion.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
labels:
- pairs:
    app.kubernetes.io/name: quotaview
resources:
- apiservice.yaml
