{{- if and .Values.admission.enabled (not .Values.status.enabled) }}
{{- fail "admission.enabled needs status.enabled: only the status controller returns freed quota" }}
{{- end }}
{{- $certificateSecret := include "quotaview.certificateSecret" . }}
{{- $clientCA := and .Values.admission.enabled .Values.admission.clientCAConfigMap -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "quotaview.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "quotaview.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "quotaview.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        # The kubeconfig is read once, at the start.
        quotaview.io/kubeconfig-checksum: {{ toJson .Values.karmada | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # 5 s for the Service to move on, and at most 15 s to drain.
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        # Host clusters of one node are common.
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            {{- include "quotaview.selector" . | nindent 12 }}
      {{- range $key := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      containers:
      - name: quotaview
        image: {{ .Values.image | quote }}
        imagePullPolicy: {{ .Values.imagePullPolicy }}
        args:
        - serve
        - --kubeconfig=/etc/quotaview/karmada/kubeconfig
        - --secure-port=8443
        - --controllers=*{{ if .Values.budgets.enabled }},budget{{ end }}{{ if not .Values.status.enabled }},-status{{ end }}
        {{- if $certificateSecret }}
        - --tls-cert-file=/etc/quotaview/tls/tls.crt
        - --tls-private-key-file=/etc/quotaview/tls/tls.key
        {{- else }}
        - --certificate-lifetime={{ .Values.certificate.lifetime }}
        {{- end }}
        {{- if .Values.admission.enabled }}
        - --webhook-port=9443
        {{- end }}
        {{- if $clientCA }}
        - --webhook-client-ca-file=/etc/quotaview/client-ca/ca.crt
        {{- end }}
        {{- range .Values.extraArgs }}
        - {{ quote . }}
        {{- end }}
        ports:
        - {name: https, containerPort: 8443}
        {{- if .Values.admission.enabled }}
        - {name: webhook, containerPort: 9443}
        {{- end }}
        # Nothing answers until the certificate has been read from Karmada.
        startupProbe:
          httpGet: {scheme: HTTPS, port: https, path: /livez}
          periodSeconds: 2
          timeoutSeconds: 2
          failureThreshold: 90
        livenessProbe:
          httpGet: {scheme: HTTPS, port: https, path: /livez}
          periodSeconds: 15
          timeoutSeconds: 5
        readinessProbe:
          httpGet: {scheme: HTTPS, port: https, path: /readyz}
          periodSeconds: 5
          timeoutSeconds: 5
        resources:
          {{- toYaml .Values.resources | nindent 10 }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
        volumeMounts:
        - {name: karmada, mountPath: /etc/quotaview/karmada, readOnly: true}
        {{- if $certificateSecret }}
        - {name: tls, mountPath: /etc/quotaview/tls, readOnly: true}
        {{- end }}
        {{- if $clientCA }}
        - {name: client-ca, mountPath: /etc/quotaview/client-ca, readOnly: true}
        {{- end }}
      volumes:
      - name: karmada
        projected:
          sources:
          - configMap: {name: quotaview}
          - secret: {name: quotaview-karmada}
      {{- with $certificateSecret }}
      - name: tls
        secret: {secretName: {{ quote . }}}
      {{- end }}
      {{- with $clientCA }}
      - name: client-ca
        configMap: {name: {{ quote . }}}
      {{- end }}
