# The API's messages and the helpers that both ends of a call share. There are no generated stubs: the server and the
# clients use gRPC's generic API.

set(generated ${CMAKE_CURRENT_BINARY_DIR})
file(GLOB_RECURSE protos CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.proto)
list(TRANSFORM protos REPLACE "(.+)\\.proto$" "${generated}/\\1.pb.cc" OUTPUT_VARIABLE message_sources)
list(TRANSFORM protos REPLACE "(.+)\\.proto$" "${generated}/\\1.pb.h" OUTPUT_VARIABLE message_headers)

add_custom_command(
  OUTPUT ${message_sources} ${message_headers} ${generated}/descriptor_set.inc
  COMMAND protobuf::protoc --cpp_out=${generated} --descriptor_set_out=${generated}/descriptor_set.bin
          --include_source_info --include_imports ${protos}
  COMMAND ${CMAKE_COMMAND} -DINPUT=${generated}/descriptor_set.bin -DOUTPUT=${generated}/descriptor_set.inc
          -P wire/embed.cmake
  DEPENDS ${protos} wire/embed.cmake
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  COMMENT "Generating the messages")

# Parsing runs from tables inside libprotobuf, so optimising this code harder only lengthens the build.
set_source_files_properties(${message_sources} PROPERTIES COMPILE_OPTIONS "-O1;-w")

file(GLOB wire_sources CONFIGURE_DEPENDS wire/*.cc)
add_library(aftermath_proto STATIC ${message_sources} ${wire_sources} ${generated}/descriptor_set.inc)
add_library(aftermath::proto ALIAS aftermath_proto)
target_compile_features(aftermath_proto PUBLIC cxx_std_20)
target_include_directories(aftermath_proto PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
target_include_directories(aftermath_proto SYSTEM PUBLIC $<BUILD_INTERFACE:${generated}>)
target_link_libraries(aftermath_proto PUBLIC protobuf::libprotobuf gRPC::grpc++ PRIVATE OpenSSL::SSL)
