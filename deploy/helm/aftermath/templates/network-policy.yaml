{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "aftermath.metadata" . }}
spec:
  podSelector:
    matchLabels: {{- include "aftermath.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    {{- range $port, $peers := dict "grpc" .Values.networkPolicy.clients "http" .Values.networkPolicy.scrapers }}
    {{- /* A rule with no peers would admit everyone. */}}
    {{- if $peers }}
    - ports: [{port: {{ $port }}}]
      from: {{- toYaml $peers | nindent 8 }}
    {{- end }}
    {{- end }}
{{- end }}
