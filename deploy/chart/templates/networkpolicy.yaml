{{- if and .Values.admission.enabled .Values.admission.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "quotaview.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "quotaview.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
  # The API authenticates its callers itself.
  - ports:
    - port: 8443
  - ports:
    - port: 9443
    from:
      {{- toYaml .Values.admission.networkPolicy.from | nindent 4 }}
{{- end }}
