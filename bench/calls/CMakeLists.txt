find_package(CLI11 REQUIRED)

add_executable(aftermath-calls main.cc empty_server.cc sharing.cc)
target_link_libraries(aftermath-calls PRIVATE aftermath_cli aftermath::kernels aftermath::proto CLI11::CLI11)
set_source_files_properties(main.cc PROPERTIES COMPILE_OPTIONS -O0)
install(TARGETS aftermath-calls)
