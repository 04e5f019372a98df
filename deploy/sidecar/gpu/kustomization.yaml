apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../cpu
  - claim.yaml
patches:
  - path: share-the-gpu.yaml
