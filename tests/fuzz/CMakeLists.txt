add_library(aftermath_fuzz_targets STATIC call_targets.cc file_targets.cc operator_targets.cc)
target_link_libraries(aftermath_fuzz_targets PUBLIC aftermath_random_requests aftermath_test_caller aftermath_server aftermath_cli)

add_executable(aftermath-fuzz-tests seeded_test.cc)
target_link_libraries(aftermath-fuzz-tests PRIVATE aftermath_fuzz_targets GTest::gmock_main)
gtest_discover_tests(aftermath-fuzz-tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)

add_library(aftermath_fuzz_entry OBJECT EXCLUDE_FROM_ALL libfuzzer.cc)
target_link_libraries(aftermath_fuzz_entry PUBLIC aftermath_fuzz_targets)

if(AFTERMATH_LIBFUZZER)
  # Tracing comparisons helps with parsers. In the operators' loops it takes two thirds of the time.
  target_compile_options(aftermath_kernels PRIVATE -fno-sanitize-coverage=trace-cmp)
  set_source_files_properties(operator_targets.cc PROPERTIES COMPILE_OPTIONS -O1)
  add_executable(aftermath-fuzz)
  target_link_libraries(aftermath-fuzz PRIVATE aftermath_fuzz_entry)
  target_link_options(aftermath-fuzz PRIVATE -fsanitize=fuzzer)
endif()
