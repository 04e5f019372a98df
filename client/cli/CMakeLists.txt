file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cc)
list(REMOVE_ITEM sources main.cc)
add_library(aftermath_cli STATIC ${sources})
target_compile_options(aftermath_cli PRIVATE -O1)
target_link_libraries(aftermath_cli PUBLIC aftermath::client fmt::fmt
                                    PRIVATE nlohmann_json::nlohmann_json PNG::PNG system::exif system::turbojpeg
                                            system::yaml-cpp system::zip)

add_executable(aftermath main.cc)
target_compile_definitions(aftermath PRIVATE AFTERMATH_VERSION="${PROJECT_VERSION}")
# Optimising the parser of options would take longer than all its runs together.
target_compile_options(aftermath PRIVATE -O0)
target_link_libraries(aftermath PRIVATE aftermath_cli aftermath::proto CLI11::CLI11)
