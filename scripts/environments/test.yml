# What the C++ tests need beyond environment.yml.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - grpcurl=1.9.3
  - gtest=1.18.0
