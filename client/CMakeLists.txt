file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(aftermath_client STATIC ${sources})
add_library(aftermath::client ALIAS aftermath_client)
target_compile_features(aftermath_client PUBLIC cxx_std_20)
target_include_directories(aftermath_client PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
target_link_libraries(aftermath_client PRIVATE aftermath::proto fmt::fmt ${CMAKE_DL_LIBS})

add_subdirectory(cli)
