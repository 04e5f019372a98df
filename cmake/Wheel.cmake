# What pip installs beside the Python sources. scripts/wheel.sh then adds the libraries that make it portable.

set(package aftermath_engine)

# The module and the server share the kernels. The library exports only our namespace, and always calls its own code.
set(exports ${CMAKE_CURRENT_LIST_DIR}/kernels.map)
target_link_options(aftermath_kernels PRIVATE LINKER:--version-script=${exports},-Bsymbolic-functions,--no-undefined)
set_target_properties(aftermath_kernels PROPERTIES LINK_DEPENDS ${exports} INSTALL_RPATH $ORIGIN)
set_target_properties(aftermath_kernels aftermath_engine PROPERTIES BUILD_WITH_INSTALL_RPATH ON)
install(TARGETS aftermath_kernels aftermath_engine DESTINATION ${package})

if(AFTERMATH_SERVICE)
  set_target_properties(aftermath aftermath-server PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN/..)
  install(TARGETS aftermath aftermath-server DESTINATION ${package}/bin)
else()
  file(WRITE ${PROJECT_BINARY_DIR}/lacking.txt "${programs_lack}")
  install(FILES ${PROJECT_BINARY_DIR}/lacking.txt DESTINATION ${package})
endif()

set(schema ${PROJECT_BINARY_DIR}/schema.binpb)
add_custom_target(aftermath_schema ALL COMMAND Python::Interpreter client/python/compile_schema.py ${schema}
                  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
install(FILES ${schema} DESTINATION aftermath)
