# Chooses CMAKE_CUDA_ARCHITECTURES.

# Machine code for Hopper and for this machine's own GPUs, and PTX for any other from sm_75 up. The driver takes tens of
# seconds to compile PTX, and cannot if it is older than the toolkit.
function(default_cuda_architectures result nvcc)
  set(architectures 75-virtual 90)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader OUTPUT_VARIABLE installed ERROR_QUIET)
  execute_process(COMMAND ${nvcc} --list-gpu-code OUTPUT_VARIABLE supported)
  string(REGEX MATCHALL "[0-9]+\\.[0-9]" installed "${installed}")
  foreach(capability ${installed})
    string(REPLACE . "" number ${capability})
    if(number GREATER_EQUAL 75 AND NOT number EQUAL 90 AND supported MATCHES "sm_${number}\n")
      list(APPEND architectures ${number}-real)
    endif()
  endforeach()
  list(REMOVE_DUPLICATES architectures)
  set(${result} ${architectures} PARENT_SCOPE)
endfunction()

if(NOT CMAKE_CUDA_ARCHITECTURES)
  set(architectures "$ENV{CUDAARCHS}")
  if(NOT architectures)
    default_cuda_architectures(architectures ${CUDAToolkit_NVCC_EXECUTABLE})
  endif()
  set(CMAKE_CUDA_ARCHITECTURES "${architectures}" CACHE STRING "CUDA architectures, or release")
endif()

# The wheel and the image have machine code for each generation, and PTX of the last for those to come.
if(CMAKE_CUDA_ARCHITECTURES STREQUAL release)
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 86-real 89-real 90-real 100-real 120)
endif()
