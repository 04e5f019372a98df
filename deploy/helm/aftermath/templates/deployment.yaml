apiVersion: apps/v1
kind: Deployment
{{ include "aftermath.metadata" . }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  minReadySeconds: {{ .Values.rollout.minReadySeconds }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {{- pick .Values.rollout "maxSurge" "maxUnavailable" | toYaml | nindent 6 }}
  selector:
    matchLabels: {{- include "aftermath.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "aftermath.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        # The server reads its presets at start, so a change must replace the pods.
        checksum/presets: {{ toJson .Values.presets | sha256sum | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      automountServiceAccountToken: false
      # A Service named aftermath-something would set variables that the server reads as flags.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ div (add (get .Values.flags "drain-delay-ms") (get .Values.flags "drain-timeout-ms") 5000) 1000 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: aftermath
          image: {{ printf "%s:%s" (required "set image.repository" .Values.image.repository) (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: {{- include "aftermath.args" . | trim | nindent 12 }}
          {{- if ((.Values.resources).requests).cpu }}
          env:
            - name: AFTERMATH_THREADS
              valueFrom:
                resourceFieldRef: {resource: requests.cpu, divisor: "1"}
          {{- end }}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: http, containerPort: 9464}
          startupProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 1
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 3
          {{- $gpu := ternary (dict "limits" (dict .Values.gpu.resourceName 1)) dict .Values.gpu.enabled }}
          resources: {{- mergeOverwrite $gpu (.Values.resources | default dict) | toYaml | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            {{- if .Values.tls.secretName }}
            - {name: tls, mountPath: /etc/aftermath/tls, readOnly: true}
            {{- end }}
            {{- if .Values.presets }}
            - {name: presets, mountPath: /etc/aftermath/presets, readOnly: true}
            {{- end }}
      volumes:
        {{- if .Values.tls.secretName }}
        - name: tls
          projected:
            defaultMode: 288 # 0440
            sources:
              - secret:
                  name: {{ .Values.tls.secretName | quote }}
                  items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]
              {{- with .Values.tls.clientCaSecretName }}
              - secret:
                  name: {{ . | quote }}
                  items: [{key: ca.crt, path: ca.crt}]
              {{- end }}
        {{- end }}
        {{- if .Values.presets }}
        - name: presets
          configMap:
            name: {{ include "aftermath.name" . }}
        {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "aftermath.selector" . | nindent 14 }}
      tolerations:
        {{- if .Values.gpu.enabled }}
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
        {{- end }}
        {{- with .Values.tolerations }}{{ toYaml . | nindent 8 }}{{ end }}
      imagePullSecrets:
        {{- range .Values.image.pullSecrets }}
        - name: {{ . | quote }}
        {{- end }}
      {{- range $field, $value := pick .Values "nodeSelector" "affinity" "runtimeClassName" "priorityClassName" }}
      {{- if $value }}{{ dict $field $value | toYaml | nindent 6 }}{{ end }}
      {{- end }}
