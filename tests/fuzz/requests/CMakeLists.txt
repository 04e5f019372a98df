file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(aftermath_random_requests STATIC ${sources})
target_link_libraries(aftermath_random_requests PUBLIC aftermath_test_support)
# Making inputs should not take longer than trying them.
set_source_files_properties(builder.cc PROPERTIES COMPILE_OPTIONS -O1)
