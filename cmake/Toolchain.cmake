# Languages, flags and output folders that every target shares.

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_COMPILE_WARNING_AS_ERROR ${AFTERMATH_WERROR})

# Programs also look in ../lib, where a bundle keeps its libraries. The old kind of path serves those libraries too.
set(CMAKE_BUILD_RPATH $ORIGIN/../lib)
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON CACHE BOOL "Installed programs find their libraries where the build did")
add_link_options(LINKER:--disable-new-dtags)

# Both compilers fuse multiply-adds unless told not to, and then the two devices round differently.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-ffp-contract=off>"
                    "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false;--expt-relaxed-constexpr;-lineinfo>"
                    "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall,-ffp-contract=off>")

if(AFTERMATH_SANITIZE STREQUAL address)
  set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
  if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
    set(AFTERMATH_LIBFUZZER ON)
    list(APPEND sanitizers -fsanitize=fuzzer-no-link)
  endif()
elseif(AFTERMATH_SANITIZE STREQUAL thread)
  set(sanitizers -fsanitize=thread)
elseif(AFTERMATH_SANITIZE)
  message(FATAL_ERROR "AFTERMATH_SANITIZE is '${AFTERMATH_SANITIZE}'; it can be address or thread")
endif()
if(sanitizers)
  # Abseil and protobuf change their layouts when they see a sanitizer, and their libraries were built without one.
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${sanitizers};-g1;-fno-omit-frame-pointer>")
  add_compile_options(-U__SANITIZE_ADDRESS__ -U__SANITIZE_THREAD__ -DNDEBUG_SANITIZER)
  add_link_options(${sanitizers})
endif()

# Looks on the PATH, in CUDAToolkit_ROOT and in /usr/local/cuda. Releases before 12 lack C++20.
if(NOT DEFINED AFTERMATH_CUDA)
  find_package(CUDAToolkit 12 QUIET)
endif()
if(CUDAToolkit_FOUND AND CUDAToolkit_NVCC_EXECUTABLE)
  set(nvcc_found ON)
endif()
option(AFTERMATH_CUDA "Build the CUDA back end" ${nvcc_found})

if(AFTERMATH_CUDA)
  find_package(CUDAToolkit 12 REQUIRED)
  if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
    set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE} CACHE FILEPATH "CUDA compiler")
  endif()
  if(NOT DEFINED ENV{CUDAARCHS} AND NOT CMAKE_CUDA_ARCHITECTURES)
    include(${CMAKE_CURRENT_LIST_DIR}/CudaArchitectures.cmake)
    default_cuda_architectures(architectures ${CUDAToolkit_NVCC_EXECUTABLE})
    set(CMAKE_CUDA_ARCHITECTURES "${architectures}" CACHE STRING "CUDA architectures")
  endif()
  set(CMAKE_CUDA_STANDARD 20)
  set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
  enable_language(CUDA)
  message(STATUS "Aftermath: building for the CPU, and for CUDA architectures ${CMAKE_CUDA_ARCHITECTURES}")
else()
  message(STATUS "Aftermath: building for the CPU only (no nvcc 12 or later was found, or AFTERMATH_CUDA is off)")
endif()
