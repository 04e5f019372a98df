# What the wheels are built with. The compiler targets the glibc of manylinux_2_28.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cuda-cuobjdump=13.0  # For the tests.
  - gxx=12.4
  - pip
  - python=3.14
  - sysroot_linux-64=2.28
  - pip:
      - --requirement ../../client/engine/requirements.txt
      - auditwheel==6.8.2
      - build==1.6.1
      - grpcio-tools==1.86.1
      - hatchling==1.33.0
      - patchelf==0.19.3.0
      - scikit-build-core==1.2.1
      - wheel==0.48.0
