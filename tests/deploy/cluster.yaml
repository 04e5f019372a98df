# What a cluster would have: a node with GPUs, offered by the device plugin and by a DRA driver, and the kind
# ServiceMonitor, without its schema.
apiVersion: v1
kind: Node
metadata:
  name: node
status:
  capacity: {cpu: 256, memory: 1Ti, pods: 100, nvidia.com/gpu: 16}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: gpu.nvidia.com
spec: {}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata:
  name: node
spec:
  driver: gpu.nvidia.com
  nodeName: node
  pool: {name: node, generation: 1, resourceSliceCount: 1}
  devices: [{name: gpu-0}]
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: servicemonitors.monitoring.coreos.com
spec:
  group: monitoring.coreos.com
  names: {kind: ServiceMonitor, plural: servicemonitors}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
