apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "quotaview.metadata" . | nindent 2 }}
spec:
  # Not minAvailable, which would keep a single replica's node from ever draining.
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "quotaview.selector" . | nindent 6 }}
