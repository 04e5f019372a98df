find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(spdlog REQUIRED)
# By name: Debian's libevent has no package configuration, and that of prometheus-cpp asks for curl and a web server.
foreach(name event_core event_pthreads prometheus-cpp-core)
  find_library(${name}_library ${name} REQUIRED)
  list(APPEND monitoring_libraries ${${name}_library})
endforeach()
find_path(event_headers event2/listener.h REQUIRED)
find_path(prometheus_headers prometheus/registry.h REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cc)
list(REMOVE_ITEM sources main.cc)
add_library(aftermath_server STATIC ${sources})
target_compile_definitions(aftermath_server PUBLIC AFTERMATH_VERSION="${PROJECT_VERSION}")
target_include_directories(aftermath_server SYSTEM PRIVATE ${event_headers} ${prometheus_headers})
target_link_libraries(aftermath_server PUBLIC aftermath::kernels aftermath::proto
                      PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json spdlog::spdlog ${monitoring_libraries}
                              $<TARGET_NAME_IF_EXISTS:absl::log_initialize>)
if(AFTERMATH_CUDA)
  target_link_libraries(aftermath_server PRIVATE CUDA::cudart_static)
endif()

# Code that no operator's call passes through is not worth the optimiser's time.
set_source_files_properties(flags.cc serve.cc server.cc base/config.cc base/listeners.cc pipeline/backend.cc
                            frontends/grpc/grpc_frontend.cc frontends/grpc/library_logs.cc
                            frontends/grpc/reflection.cc frontends/open_inference/metadata.cc
                            frontends/open_inference/shared_memory.cc frontends/typed/info.cc
                            frontends/typed/regions.cc PROPERTIES COMPILE_OPTIONS -O0)

add_executable(aftermath-server main.cc)
target_link_libraries(aftermath-server PRIVATE aftermath_server)
# Symbols are bound at start, not during the first request.
target_link_options(aftermath-server PRIVATE LINKER:-z,now)
