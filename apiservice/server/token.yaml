# Karmada has no kubelet to mount a token. Its token controller fills this in, and the install
# copies it to the host cluster.
apiVersion: v1
kind: Secret
metadata:
  name: quotaview-token
  namespace: karmada-system
  annotations:
    kubernetes.io/service-account.name: quotaview
type: kubernetes.io/service-account-token
