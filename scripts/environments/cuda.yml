# The parts of the CUDA toolkit that the image and the wheel are built with.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cuda-cudart-static
  - cuda-nvcc-impl
  - cuda-nvtx-dev
  - cuda-version=13.0
