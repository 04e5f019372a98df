# aftermath-bench is a Python package around a small library; both land in lib/aftermath_bench.
set(package ${PROJECT_BINARY_DIR}/lib/aftermath_bench)

add_library(aftermath_bench SHARED native/interface.cc native/request.cc)
if(AFTERMATH_CUDA)
  target_sources(aftermath_bench PRIVATE native/stopwatch.cu)
  target_link_libraries(aftermath_bench PRIVATE CUDA::cudart_static)
endif()
target_link_libraries(aftermath_bench PRIVATE aftermath::kernels)
# Exporting only the C interface lets several builds be loaded side by side.
target_link_options(aftermath_bench PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(aftermath_bench PROPERTIES CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden
                                                 LIBRARY_OUTPUT_DIRECTORY ${package} BUILD_RPATH $ORIGIN/..
                                                 INSTALL_RPATH $ORIGIN/..)

configure_file(aftermath-bench ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/aftermath-bench COPYONLY)
add_custom_target(aftermath-bench ALL DEPENDS aftermath_bench
                  COMMAND ${CMAKE_COMMAND} -E copy_directory ${CMAKE_CURRENT_SOURCE_DIR}/aftermath_bench ${package})

install(PROGRAMS aftermath-bench DESTINATION bin)
install(DIRECTORY aftermath_bench DESTINATION lib PATTERN __pycache__ EXCLUDE)
install(TARGETS aftermath_bench DESTINATION lib/aftermath_bench)
