apiVersion: v2
name: aftermath
description: Post-processing for vision models, as a gRPC service that many callers share
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
