apiVersion: v1
kind: Service
metadata:
  {{- include "quotaview.metadata" . | nindent 2 }}
spec:
  # A watch or a paged list can be continued only on the replica that began it.
  sessionAffinity: ClientIP
  selector:
    {{- include "quotaview.selector" . | nindent 4 }}
  ports:
  - {name: https, port: 443, targetPort: https}
  {{- if .Values.admission.enabled }}
  - {name: webhook, port: 9443, targetPort: webhook}
  {{- end }}
