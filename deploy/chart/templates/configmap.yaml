apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "quotaview.metadata" . | nindent 2 }}
  # install.sh reads these, to make Karmada's half match.
  annotations:
    quotaview.io/admission: {{ .Values.admission.enabled | quote }}
    quotaview.io/budgets: {{ .Values.budgets.enabled | quote }}
    quotaview.io/metrics: {{ .Values.monitoring.enabled | quote }}
    quotaview.io/status: {{ .Values.status.enabled | quote }}
    quotaview.io/tenants: {{ .Values.tenants.enabled | quote }}
    quotaview.io/certificate-secret: {{ include "quotaview.certificateSecret" . | quote }}
    quotaview.io/cluster-domain: {{ .Values.clusterDomain | quote }}
    quotaview.io/karmada-server: {{ .Values.karmada.server | quote }}
data:
  # ca.crt and token are mounted beside it from a Secret, so Helm's records hold no credential.
  kubeconfig: |
    apiVersion: v1
    kind: Config
    current-context: karmada
    contexts:
    - name: karmada
      context: {cluster: karmada, user: quotaview}
    clusters:
    - name: karmada
      cluster:
        server: {{ .Values.karmada.server | default (printf "https://karmada-apiserver.%s.svc:5443" .Release.Namespace) | quote }}
        certificate-authority: ca.crt
    users:
    - name: quotaview
      user: {tokenFile: token}
