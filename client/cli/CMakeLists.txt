find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(PNG REQUIRED)
# By name, since these two have no package configuration that works on both Debian and Ubuntu.
find_library(zip_library zip REQUIRED)
find_library(turbojpeg_library turbojpeg REQUIRED)
find_path(zip_headers zip.h REQUIRED)
find_path(turbojpeg_headers turbojpeg.h REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(aftermath ${sources})
target_compile_definitions(aftermath PRIVATE AFTERMATH_VERSION="${PROJECT_VERSION}")
target_include_directories(aftermath SYSTEM PRIVATE ${zip_headers} ${turbojpeg_headers})
target_link_libraries(aftermath PRIVATE aftermath::client aftermath::proto CLI11::CLI11 fmt::fmt
                                        nlohmann_json::nlohmann_json PNG::PNG ${zip_library} ${turbojpeg_library})

# Optimising the parser of options would take longer than all its runs together.
set_source_files_properties(main.cc PROPERTIES COMPILE_OPTIONS -O0)
target_compile_options(aftermath PRIVATE -O1)
