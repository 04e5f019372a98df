# The oldest Python and C++ runtime that the engine's wheel supports. It is linked against this runtime, and tried on both.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - libstdcxx-ng=8
  - python=3.10
