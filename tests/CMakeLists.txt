find_package(GTest REQUIRED)
include(GoogleTest)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cc)
add_library(aftermath_test_support STATIC ${support_sources})
target_link_libraries(aftermath_test_support PUBLIC aftermath::kernels GTest::gmock GTest::gtest
                                             PRIVATE nlohmann_json::nlohmann_json)

# Each folder of tests is one program, aftermath-FOLDER-tests.
function(aftermath_tests folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cc)
  list(FILTER sources EXCLUDE REGEX caller.cc$)
  add_executable(aftermath-${folder}-tests ${sources})
  target_link_libraries(aftermath-${folder}-tests PRIVATE aftermath_test_support GTest::gmock_main ${ARGN})
  gtest_discover_tests(aftermath-${folder}-tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)
endfunction()

# Test code spends its time in the libraries, and builds in a third of the time unoptimised.
add_compile_options(-O0)
target_compile_options(aftermath_test_support PRIVATE -O1)

if(AFTERMATH_LIBFUZZER)
  # Only the product's coverage should guide a fuzzer.
  add_compile_options(-fno-sanitize=fuzzer-no-link)
  target_compile_options(aftermath_test_support PRIVATE -fno-sanitize=fuzzer-no-link)
endif()

add_subdirectory(fuzz/requests)
aftermath_tests(kernels aftermath_random_requests)

if(AFTERMATH_SERVICE)
  aftermath_tests(client aftermath::client aftermath::proto OpenSSL::Crypto)
  add_library(aftermath-fake-cuda MODULE client/fake_cuda/driver.cc)
  target_link_options(aftermath-fake-cuda PRIVATE LINKER:-soname,libcuda.so.1)
  set_target_properties(aftermath-fake-cuda PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY
                                                                 ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
  add_dependencies(aftermath-client-tests aftermath-server aftermath-fake-cuda)

  # Never built here: it tells clang-tidy and editors how to read the outside project.
  add_library(aftermath_package_example OBJECT EXCLUDE_FROM_ALL package/main.cc)
  target_link_libraries(aftermath_package_example PRIVATE aftermath::client aftermath::kernels)
  add_test(NAME Package.AnOutsideProjectUsesTheInstalledLibraries
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/package/run.sh ${CMAKE_COMMAND} ${PROJECT_BINARY_DIR}
                   -G ${CMAKE_GENERATOR} -DCMAKE_MAKE_PROGRAM=${CMAKE_MAKE_PROGRAM}
                   -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER} "-DCMAKE_PREFIX_PATH=${CMAKE_PREFIX_PATH}"
                   "-DCMAKE_EXE_LINKER_FLAGS=${CMAKE_EXE_LINKER_FLAGS}")

  add_library(aftermath_test_caller STATIC server/caller.cc server/direct_caller.cc stress/load.cc
                                           stress/open_inference.cc stress/slow_link.cc)
  target_link_libraries(aftermath_test_caller PUBLIC aftermath_test_support aftermath::proto)
  aftermath_tests(server aftermath_server aftermath_test_caller $<TARGET_NAME_IF_EXISTS:CUDA::cudart_static>)
  add_dependencies(aftermath-server-tests aftermath-server)
  add_subdirectory(fuzz)
  add_subdirectory(stress)
  add_subdirectory(deploy)
endif()
