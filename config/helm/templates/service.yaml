# Only the proxy's port. Reach the admin API and the dashboard with `kubectl port-forward`.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "herdless.name" . }}
  labels: {{- include "herdless.labels" . | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "herdless.selector" . | nindent 4 }}
  ports:
    - { name: http, port: {{ .Values.service.port }}, targetPort: http }
