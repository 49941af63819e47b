apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "herdless.name" . }}
  labels: {{- include "herdless.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: {{- include "herdless.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "herdless.labels" . | nindent 8 }}
      annotations:
        # A new config replaces the pods one at a time.
        checksum/config: {{ .Values.config | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      automountServiceAccountToken: false
      # A Service named herdless would otherwise add variables that start with HERDLESS_.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: herdless
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion | toString) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [serve, --config, /etc/herdless/herdless.toml, --log-format, json]
          env:
            - { name: HERDLESS_LISTEN, value: "0.0.0.0:8080" }
            - { name: HERDLESS_ADMIN_LISTEN, value: "0.0.0.0:8081" }
          envFrom:
            - secretRef: { name: {{ .Values.secretName | quote }} }
          ports:
            - { name: http, containerPort: 8080 }
            - { name: admin, containerPort: 8081 }
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
            periodSeconds: 2
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
          lifecycle:
            preStop:
              exec: { command: [sleep, {{ .Values.leaveSeconds | quote }}] }
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/herdless, readOnly: true }
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: config
          configMap: { name: {{ include "herdless.name" . }} }
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
