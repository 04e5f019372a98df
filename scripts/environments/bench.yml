# What aftermath-bench needs to time Aftermath alone.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - libblas=*=*openblas
  - numpy=2.5.4
  - python=3.12
