# One GPU for each pod, from NVIDIA's DRA driver. The device plugin's nvidia.com/gpu would give each container its own.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: model-gpu
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.nvidia.com
