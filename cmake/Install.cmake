# The programs, and the libraries for find_package(aftermath): the components `kernels` and `client`.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(config_dir ${CMAKE_INSTALL_LIBDIR}/cmake/aftermath)
set(include_dir ${CMAKE_INSTALL_INCLUDEDIR}/aftermath)

# Installs the targets aftermath_NAME as aftermath::NAME.
function(install_component component)
  foreach(name ${ARGN})
    set_target_properties(aftermath_${name} PROPERTIES EXPORT_NAME ${name})
    install(TARGETS aftermath_${name} EXPORT aftermath-${component} INCLUDES DESTINATION ${include_dir})
  endforeach()
  install(EXPORT aftermath-${component} NAMESPACE aftermath:: DESTINATION ${config_dir})
endfunction()

install_component(kernels kernels)
install(DIRECTORY kernels/core DESTINATION ${include_dir}/kernels FILES_MATCHING PATTERN *.h)

# A library path that installation has to rewrite is padded with empty entries, which mean the current directory. So
# whatever is installed has its final path from the start.
if(AFTERMATH_PYTHON)
  set_target_properties(aftermath_engine PROPERTIES BUILD_WITH_INSTALL_RPATH ON)
  install(TARGETS aftermath_engine DESTINATION lib/aftermath_engine)
  install(FILES client/engine/aftermath_engine/__init__.py DESTINATION lib/aftermath_engine)
endif()

if(AFTERMATH_SERVICE)
  install_component(client client proto)
  install(FILES client/client.h client/error.h client/request.h client/schema.h client/tensor.h
          DESTINATION ${include_dir}/client)
  install(FILES proto/wire/address.h proto/wire/tuning.h DESTINATION ${include_dir}/proto/wire)
  install(DIRECTORY proto/aftermath DESTINATION ${CMAKE_INSTALL_DATADIR}/aftermath/proto)
  install(TARGETS aftermath aftermath-server)
  set_target_properties(aftermath aftermath-server aftermath-calls
                        PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN/../lib)
endif()

configure_package_config_file(cmake/aftermath-config.cmake.in aftermath-config.cmake INSTALL_DESTINATION ${config_dir})
write_basic_package_version_file(aftermath-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/aftermath-config.cmake ${PROJECT_BINARY_DIR}/aftermath-config-version.cmake
        DESTINATION ${config_dir})
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR})
