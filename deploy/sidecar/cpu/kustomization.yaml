apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
images:
  - name: aftermath
    newName: registry.example.com/aftermath # Where you pushed the image that the Dockerfile builds.
    newTag: 0.1.0
