find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(PNG REQUIRED)
# By name, since these have no package configuration that works on both Debian and Ubuntu.
find_library(exif_library exif REQUIRED)
find_library(turbojpeg_library turbojpeg REQUIRED)
find_library(yaml_library yaml-cpp REQUIRED)
find_library(zip_library zip REQUIRED)
find_path(exif_headers libexif/exif-data.h REQUIRED)
find_path(turbojpeg_headers turbojpeg.h REQUIRED)
find_path(yaml_headers yaml-cpp/yaml.h REQUIRED)
find_path(zip_headers zip.h REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cc)
list(REMOVE_ITEM sources main.cc)
add_library(aftermath_cli STATIC ${sources})
target_compile_options(aftermath_cli PRIVATE -O1)
target_include_directories(aftermath_cli SYSTEM PRIVATE ${exif_headers} ${turbojpeg_headers} ${yaml_headers} ${zip_headers})
target_link_libraries(aftermath_cli PUBLIC aftermath::client fmt::fmt
                                    PRIVATE nlohmann_json::nlohmann_json PNG::PNG ${exif_library} ${turbojpeg_library}
                                            ${yaml_library} ${zip_library})

add_executable(aftermath main.cc)
target_compile_definitions(aftermath PRIVATE AFTERMATH_VERSION="${PROJECT_VERSION}")
# Optimising the parser of options would take longer than all its runs together.
target_compile_options(aftermath PRIVATE -O0)
target_link_libraries(aftermath PRIVATE aftermath_cli aftermath::proto CLI11::CLI11)
