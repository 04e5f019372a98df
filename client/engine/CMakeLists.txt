# The extension module behind aftermath.Engine. It lands in lib/aftermath_engine, so lib can go on PYTHONPATH.
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind 3.1 CONFIG REQUIRED)

# With nanobind's shared back end, one module serves every Python from 3.10 on.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
nanobind_add_module(aftermath_engine NOMINSIZE NB_SUPPRESS_WARNINGS BACKEND_MODULE nanobind_backend ${sources})
target_compile_definitions(aftermath_engine PRIVATE AFTERMATH_VERSION="${PROJECT_VERSION}")
target_link_libraries(aftermath_engine PRIVATE aftermath::kernels)
# CUDA's runtime and the kernels stay private, whatever else the process has loaded.
target_link_options(aftermath_engine PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/module.map)

set(package ${PROJECT_BINARY_DIR}/lib/aftermath_engine)
set_target_properties(aftermath_engine PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package}
                                                  BUILD_RPATH $ORIGIN INSTALL_RPATH $ORIGIN)
configure_file(aftermath_engine/__init__.py ${package}/__init__.py COPYONLY)
