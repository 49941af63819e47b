{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "herdless.name" . }}
  labels:
    {{- include "herdless.labels" . | nindent 4 }}
    {{- with .Values.podMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels: {{- include "herdless.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: admin
{{- end }}
