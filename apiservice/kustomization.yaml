# Everything that quotaview needs on the Karmada API server. The folders under components/ are optional.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- server
- registration
