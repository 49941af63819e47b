apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "herdless.name" . }}
  labels: {{- include "herdless.labels" . | nindent 4 }}
data:
  herdless.toml: {{ required "give the config with --set-file config=herdless.toml" .Values.config | toJson }}
