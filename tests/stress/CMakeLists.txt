file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cc)
list(REMOVE_ITEM sources load.cc open_inference.cc slow_link.cc)
add_executable(aftermath-stress ${sources})
target_link_libraries(aftermath-stress PRIVATE aftermath_random_requests aftermath_test_caller aftermath::client CLI11::CLI11)
add_dependencies(aftermath-stress aftermath-server)
# A million answers pass through these two.
set_source_files_properties(soak.cc transports.cc PROPERTIES COMPILE_OPTIONS -O1)

add_test(NAME Stress.TheProofsCoverEveryOperator COMMAND aftermath-stress coverage)
add_test(NAME Stress.EveryTransportGivesTheCpusAnswers COMMAND aftermath-stress soak --requests 8000 --clients 9)
