{{- define "quotaview.selector" -}}
app.kubernetes.io/name: quotaview
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "quotaview.labels" -}}
{{ include "quotaview.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Names are fixed, because objects on the Karmada API server refer to them. */}}
{{- define "quotaview.metadata" -}}
name: quotaview
namespace: {{ .Release.Namespace }}
labels:
  {{- include "quotaview.labels" . | nindent 2 }}
{{- end }}

{{/* Empty if the certificate is self-managed. */}}
{{- define "quotaview.certificateSecret" -}}
{{ .Values.certificate.secretName | default (empty .Values.certificate.issuerRef | ternary "" "quotaview-serving") }}
{{- end }}

{{/* Karmada checks the name in the APIService, whatever the host namespace is. */}}
{{- define "quotaview.serverName" -}}
quotaview.karmada-system.svc
{{- end }}
