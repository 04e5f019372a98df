apiVersion: apps/v1
kind: Deployment
metadata:
  name: model
spec:
  template:
    spec:
      # For CUDA IPC. Keep both containers on one user and one /dev/shm too.
      shareProcessNamespace: true
      resourceClaims:
        - {name: gpu, resourceClaimTemplateName: model-gpu}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      initContainers:
        - name: aftermath
          env:
            # Unlike cuda, this lets a small request go round by the CPU while the model keeps the GPU busy.
            - {name: AFTERMATH_DEVICE, value: auto}
          resources:
            claims: [{name: gpu}]
      containers:
        - name: model
          resources:
            claims: [{name: gpu}]
