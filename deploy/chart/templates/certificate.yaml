{{- if .Values.certificate.issuerRef -}}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "quotaview.metadata" . | nindent 2 }}
spec:
  secretName: {{ include "quotaview.certificateSecret" . | quote }}
  dnsNames:
  - {{ include "quotaview.serverName" . }}
  usages: [digital signature, key encipherment, server auth]
  issuerRef:
    {{- toYaml .Values.certificate.issuerRef | nindent 4 }}
{{- end }}
