# The Python that the engine's module is built with, and that aftermath-bench times Aftermath alone in.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - pip
  - python=3.12
