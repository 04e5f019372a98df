# Formatting changes between releases, so every checkout uses this one.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clang-22=22.1.0  # For its built-in headers.
  - clang-format=22.1.0
  - clang-tools=22.1.0
