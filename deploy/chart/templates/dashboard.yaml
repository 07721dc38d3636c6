{{- if and .Values.monitoring.enabled .Values.monitoring.dashboard -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: quotaview-grafana
  namespace: {{ .Release.Namespace }}
  labels:
    {{- merge (include "quotaview.labels" . | fromYaml) .Values.monitoring.dashboardLabels | toYaml | nindent 4 }}
data:
  quotaview.json: |
    {{- .Files.Get "files/grafana-dashboard.json" | nindent 4 }}
{{- end }}
