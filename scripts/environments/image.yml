# What scripts/check-image.sh needs, beside Debian's mmdebstrap and netavark.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - bubblewrap
  - buildah=1.43.0
  - cuda-cuobjdump=13.0
  - jq
  - micromamba=2.6.1 # As in the Dockerfile.
