# What `make test-deploy` runs deploy/ on, and the linters of its kinds of file.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - actionlint=1.7.12
  - etcd=3.4.16
  - kubernetes-client=1.34.3
  - kubernetes-helm=4.2.0
  - kubernetes-server=1.34.3
  - prometheus=2.34.0
  - shellcheck=0.11.0
