{{- if .Values.monitoring.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "quotaview.metadata" . | nindent 2 }}
    {{- with .Values.monitoring.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "quotaview.selector" . | nindent 6 }}
  endpoints:
  - port: https
    scheme: https
    interval: {{ .Values.monitoring.interval }}
    # The label "namespace" must stay the quota's, not become the pod's.
    honorLabels: true
    authorization:
      credentials: {name: quotaview-metrics, key: token}
    tlsConfig:
      serverName: {{ include "quotaview.serverName" . }}
      ca:
        secret:
          name: {{ include "quotaview.certificateSecret" . | default "quotaview-metrics" | quote }}
          key: ca.crt
{{- end }}
