name: aftermath
channels:
  - conda-forge
dependencies:
  - ccache=4.14
  - cli11=2.7.2
  - cmake=4.4.4
  - grpcurl=1.9.3
  - gtest=1.18.0
  - libgrpc=1.83.1
  - libhwy=1.4.0
  - libpng=1.6.59
  - libzip=1.12.1
  - ninja=1.13.2
  - nlohmann_json=3.12.0
  - spdlog=1.17.0
  - zlib
