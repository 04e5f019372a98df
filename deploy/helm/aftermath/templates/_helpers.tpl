{{- define "aftermath.name" -}}
{{ ternary .Release.Name (printf "%s-aftermath" .Release.Name) (contains "aftermath" .Release.Name) | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "aftermath.selector" -}}
app.kubernetes.io/name: aftermath
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* It ends inside the labels, so that a template can add its own. */}}
{{- define "aftermath.metadata" -}}
metadata:
  name: {{ include "aftermath.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "aftermath.selector" . | nindent 4 }}
    app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
    app.kubernetes.io/managed-by: {{ .Release.Service }}
    helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* The server's arguments, as a YAML list. */}}
{{- define "aftermath.args" -}}
{{- $flags := dict "listen" "0.0.0.0:50051" "http-listen" "0.0.0.0:9464" "device" (ternary "cuda" "cpu" .Values.gpu.enabled) }}
{{- if eq .Values.allowPlaintext (ne .Values.tls.secretName "") }}
  {{- fail "set one of tls.secretName and allowPlaintext=true" }}
{{- else if .Values.allowPlaintext }}
  {{- if .Values.tls.clientCaSecretName }}{{ fail "tls.clientCaSecretName needs tls.secretName" }}{{ end }}
  {{- $_ := set $flags "allow-plaintext" true }}
{{- else }}
  {{- $flags = merge $flags (dict "tls-cert" "/etc/aftermath/tls/tls.crt" "tls-key" "/etc/aftermath/tls/tls.key") }}
  {{- if .Values.tls.clientCaSecretName }}{{ $_ := set $flags "tls-client-ca" "/etc/aftermath/tls/ca.crt" }}{{ end }}
{{- end }}
{{- if .Values.presets }}{{ $_ := set $flags "presets" "/etc/aftermath/presets/presets.json" }}{{ end }}
{{- range $flag, $value := mergeOverwrite $flags .Values.flags }}
{{- /* Helm reads numbers as floats, and would print a million as 1e+06. */}}
- {{ printf "--%s=%v" $flag (ternary (int64 $value) $value (kindIs "float64" $value)) | quote }}
{{- end }}
{{- end }}
