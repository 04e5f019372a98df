# Headless: the name resolves to every ready pod, and clients take turns among them. Behind a cluster IP, all of a
# client's calls would follow its one connection to one pod.
apiVersion: v1
kind: Service
{{ include "aftermath.metadata" . }}
spec:
  clusterIP: None
  selector: {{- include "aftermath.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc, appProtocol: {{ ternary "grpc" "tls" .Values.allowPlaintext }}}
    - {name: http, port: 9464, targetPort: http, appProtocol: http}
