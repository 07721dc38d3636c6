# Karmada's API server has no pods, so this name leads to the Service in the host cluster.
apiVersion: v1
kind: Service
metadata:
  name: quotaview
  namespace: karmada-system
spec:
  type: ExternalName
  externalName: quotaview.karmada-system.svc.cluster.local
