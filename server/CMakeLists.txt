find_package(CLI11 REQUIRED)
find_package(spdlog REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cc)
list(REMOVE_ITEM sources main.cc)
add_library(aftermath_server STATIC ${sources})
target_compile_definitions(aftermath_server PUBLIC AFTERMATH_VERSION="${PROJECT_VERSION}")
target_link_libraries(aftermath_server PUBLIC aftermath::kernels aftermath::proto PRIVATE CLI11::CLI11 spdlog::spdlog)
if(AFTERMATH_CUDA)
  target_link_libraries(aftermath_server PRIVATE CUDA::cudart_static)
endif()

# Code that no operator's call passes through is not worth the optimiser's time.
set_source_files_properties(presets.cc oip/metadata.cc oip/shared_memory.cc
                            backend.cc config.cc flags.cc server.cc rpc/listeners.cc services/info.cc
                            services/reflection.cc services/regions.cc PROPERTIES COMPILE_OPTIONS -O0)

add_executable(aftermath-server main.cc)
target_link_libraries(aftermath-server PRIVATE aftermath_server)
# Symbols are bound at start, not during the first request.
target_link_options(aftermath-server PRIVATE LINKER:-z,now)
