# A model with Aftermath beside it. Calls go through a Unix socket, and tensors through shared memory.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: model
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: model}
  template:
    metadata:
      labels: {app.kubernetes.io/name: model}
    spec:
      automountServiceAccountToken: false
      # A Service named aftermath-something would set variables that the server reads as flags.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        # The socket and the shared files get this group, so the model may run as another user.
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}

      initContainers:
        - name: aftermath
          image: aftermath
          # This makes it a sidecar: it is warm before the model starts, and stops after the model has.
          restartPolicy: Always
          args:
            - --listen=unix:/run/aftermath/socket
            - --http-listen=0.0.0.0:9464
            - --max-region-bytes=1GiB
          env:
            - {name: AFTERMATH_DEVICE, value: cpu}
            - name: AFTERMATH_THREADS
              valueFrom:
                resourceFieldRef: {resource: requests.cpu, divisor: "1"}
          # Only probes and metrics leave the pod.
          ports:
            - {name: aftermath-http, containerPort: 9464}
          startupProbe:
            httpGet: {path: /readyz, port: aftermath-http}
            periodSeconds: 1
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /readyz, port: aftermath-http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /livez, port: aftermath-http}
            timeoutSeconds: 3
          resources:
            requests: {cpu: 1, memory: 1Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: socket, mountPath: /run/aftermath}
            - {name: shared-memory, mountPath: /dev/shm}

      containers:
        # Put your own image and command here. This one suppresses two boxes every ten seconds.
        - name: model
          image: aftermath
          command:
            - bash
            - -c
            - |
              trap 'jobs -p | xargs -r kill; exit 0' TERM
              while aftermath nms --boxes '[[0,0,9,9],[0,0,9,8]]' --scores '[0.5,0.9]' --iou-threshold 0.5; do
                sleep 10 & wait
              done
          env:
            - {name: AFTERMATH_SERVER, value: "unix:/run/aftermath/socket"}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: socket, mountPath: /run/aftermath}
            - {name: shared-memory, mountPath: /dev/shm}

      volumes:
        # Share the folder, not a subPath: the socket for direct calls lies beside the one that the address names.
        - name: socket
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
        # A pod's own /dev/shm has 64 MiB. What is written here counts as memory of the container that writes it.
        - name: shared-memory
          emptyDir: {medium: Memory, sizeLimit: 1Gi}
