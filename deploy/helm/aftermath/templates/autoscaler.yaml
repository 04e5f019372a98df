{{- if .Values.autoscaling.enabled }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
{{ include "aftermath.metadata" . }}
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: {{ include "aftermath.name" . }}
  minReplicas: {{ .Values.autoscaling.minReplicas }}
  maxReplicas: {{ .Values.autoscaling.maxReplicas }}
  metrics:
    - type: Pods
      pods:
        metric: {name: aftermath_queue_milliseconds}
        target: {type: AverageValue, averageValue: {{ .Values.autoscaling.queueMilliseconds | quote }}}
  # Waiting is near zero until the pods are full and then soars, so it says which way to go but not how far. A step also
  # takes a minute to show, as clients reconnect.
  behavior:
    scaleUp:
      policies: [{type: Percent, value: 50, periodSeconds: 120}]
    scaleDown:
      stabilizationWindowSeconds: 600
      policies: [{type: Pods, value: 1, periodSeconds: 300}]
{{- end }}
