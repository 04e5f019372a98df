file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cc)
list(REMOVE_ITEM sources main.cc)
add_library(aftermath_server STATIC ${sources})
target_compile_definitions(aftermath_server PUBLIC AFTERMATH_VERSION="${PROJECT_VERSION}")
target_link_libraries(aftermath_server PUBLIC aftermath::kernels aftermath::proto
                      PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json spdlog::spdlog system::event_core
                              system::event_pthreads system::prometheus-cpp-core $<TARGET_NAME_IF_EXISTS:absl::log_initialize>)
if(AFTERMATH_CUDA)
  target_link_libraries(aftermath_server PRIVATE CUDA::cudart_static)
endif()

# Code that no operator's call passes through is not worth the optimiser's time.
set_source_files_properties(flags.cc serve.cc server.cc base/config.cc base/listeners.cc pipeline/backend.cc
                            frontends/direct/direct_frontend.cc frontends/direct/listener.cc frontends/direct/tickets.cc
                            frontends/grpc/grpc_frontend.cc frontends/grpc/library_logs.cc
                            frontends/grpc/reflection.cc frontends/open_inference/metadata.cc
                            frontends/open_inference/shared_memory.cc frontends/typed/info.cc
                            frontends/typed/regions.cc PROPERTIES COMPILE_OPTIONS -O0)

add_executable(aftermath-server main.cc)
target_link_libraries(aftermath-server PRIVATE aftermath_server)
# Symbols are bound at start, not during the first request.
target_link_options(aftermath-server PRIVATE LINKER:-z,now)
