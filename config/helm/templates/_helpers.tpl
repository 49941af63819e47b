{{- define "herdless.name" -}}
{{- ternary .Release.Name (printf "%s-herdless" .Release.Name) (contains "herdless" .Release.Name) | trunc 57 | trimSuffix "-" -}}
{{- end -}}

{{- define "herdless.selector" -}}
app.kubernetes.io/name: herdless
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "herdless.labels" -}}
{{ include "herdless.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}
