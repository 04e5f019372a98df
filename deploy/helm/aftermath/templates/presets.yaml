{{- if .Values.presets }}
apiVersion: v1
kind: ConfigMap
{{ include "aftermath.metadata" . }}
data:
  presets.json: {{ toJson .Values.presets | quote }}
{{- end }}
