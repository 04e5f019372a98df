# aftermath-bench is a Python package over the engine's module. It lands in lib/aftermath_bench, with its stopwatch.
set(package ${PROJECT_BINARY_DIR}/lib/aftermath_bench)

if(AFTERMATH_CUDA)
  add_library(aftermath_stopwatch MODULE stopwatch.cu)
  set_target_properties(aftermath_stopwatch PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
  install(TARGETS aftermath_stopwatch DESTINATION lib/aftermath_bench)
endif()

configure_file(aftermath-bench ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/aftermath-bench COPYONLY)
add_custom_target(aftermath-bench ALL
                  COMMAND ${CMAKE_COMMAND} -E copy_directory ${CMAKE_CURRENT_SOURCE_DIR}/aftermath_bench ${package})

install(PROGRAMS aftermath-bench DESTINATION bin)
install(DIRECTORY aftermath_bench DESTINATION lib PATTERN __pycache__ EXCLUDE)
