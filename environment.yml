# What the programs are built with. The tests' and linters' needs are in scripts/environments.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - ccache=4.14
  - cli11=2.7.2
  - cmake=4.4.4
  - fmt=12.1.0
  - libevent=2.1.12
  - libexif=0.6.26
  - libgrpc=1.83.1
  - libhwy=1.4.0
  - libjpeg-turbo=3.2.0
  - libpng=1.6.59
  - libprotobuf=7.35.1
  - libzip=1.12.1
  - ninja=1.13.2
  - nlohmann_json=3.12.0
  - openssl=3.6
  - prometheus-cpp=1.3.0
  - spdlog=1.17.0
  - yaml-cpp=0.8.0
  - zlib=1.3.2
