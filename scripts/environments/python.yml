# PyTorch for the CPU is a twentieth of the size of PyPI's. The rest is in tests/python/requirements.txt.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - libblas=*=*openblas
  - libgl  # For the OpenCV wheel that the oracles bring.
  - libglib
  - pip
  - python=3.12
  - pytorch=2.13.0=cpu*
  - torchvision=0.28.0=cpu*
