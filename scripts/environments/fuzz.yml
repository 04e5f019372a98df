# Clang with libFuzzer and the sanitizers' runtimes, for `make fuzz` and `make test-address`.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clangxx=22.1.0
  - compiler-rt=22.1.0
  - llvm-tools=22.1.0  # Turns a report's addresses into lines.
