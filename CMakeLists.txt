cmake_minimum_required(VERSION 3.25)
project(aftermath VERSION 0.1.0 LANGUAGES NONE)

option(AFTERMATH_SERVICE "Build the server and the clients, which need gRPC" ON)
option(AFTERMATH_PYTHON "Build the module behind Python's aftermath.Engine, which needs nanobind" OFF)
option(AFTERMATH_TESTS "Build the tests" ON)
option(AFTERMATH_WERROR "Treat compiler warnings as errors" OFF)
set(AFTERMATH_SANITIZE "" CACHE STRING "address (which includes undefined behaviour) or thread")

include(cmake/Dependencies.cmake)
include(cmake/Toolchain.cmake)

add_subdirectory(kernels)

if(AFTERMATH_PYTHON)
  add_subdirectory(client/engine)
endif()

if(AFTERMATH_SERVICE)
  add_subdirectory(proto)
  add_subdirectory(server)
  add_subdirectory(client)
endif()

# scikit-build-core sets this, when pip or `make wheel` builds the engine's wheel.
if(SKBUILD)
  include(cmake/Wheel.cmake)
  return()
endif()

add_subdirectory(bench)
if(AFTERMATH_SERVICE)
  add_subdirectory(bench/calls)
endif()

include(cmake/Install.cmake)

if(AFTERMATH_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
