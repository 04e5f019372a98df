# A wheel holds the kernels once, for both the module and the server.
if(SKBUILD)
  add_library(aftermath_kernels SHARED)
else()
  add_library(aftermath_kernels STATIC)
endif()
add_library(aftermath::kernels ALIAS aftermath_kernels)
target_compile_features(aftermath_kernels PUBLIC cxx_std_20)
target_include_directories(aftermath_kernels PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>
                                             PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_compile_definitions(aftermath_kernels PUBLIC AFTERMATH_CUDA=$<BOOL:${AFTERMATH_CUDA}>)
target_link_libraries(aftermath_kernels PUBLIC fmt::fmt PRIVATE hwy::hwy hwy::hwy_contrib Threads::Threads)
# Only the reader of presets uses it. It is all headers, so users of the installed library do not need it.
target_link_libraries(aftermath_kernels PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
target_sources(aftermath_kernels PRIVATE ${sources})
# Nothing reads the floating-point flags, and only without them does g++ make vectors of loops that choose.
set_source_files_properties(detection/heads/head_simd.cc detection/heads/raw/scan_simd.cc
                            detection/masks/cpu/masks.cc detection/masks/cpu/patch_simd.cc
                            detection/suppression/cpu/cells.cc detection/suppression/scene/scene_simd.cc
                            detection/suppression/soft/soft_simd.cc
                            PROPERTIES COMPILE_OPTIONS -fno-trapping-math)
# Unaligned, the short loops that scan a head take up to 10% longer, depending on where the linker puts them.
set_property(SOURCE detection/heads/head_simd.cc detection/heads/raw/scan_simd.cc APPEND
             PROPERTY COMPILE_OPTIONS -falign-loops=64)
# Suppression is many short loops, which take 3 to 8% less time unrolled.
file(GLOB suppression_sources detection/selection/*.cc detection/suppression/cpu/*.cc)
set_property(SOURCE ${suppression_sources} APPEND PROPERTY COMPILE_OPTIONS -funroll-loops)

if(AFTERMATH_CUDA)
  file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS *.cu)
  target_sources(aftermath_kernels PRIVATE ${cuda_sources})
  target_link_libraries(aftermath_kernels PRIVATE CUDA::cudart_static)
endif()

# A folder with an operator.cc is an operator of that name.
file(GLOB operators CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*/operator.cc)
list(TRANSFORM operators REPLACE ".+/(.+)/operator.cc" "X(\\1)")
list(SORT operators)
list(JOIN operators " " operators)
file(CONFIGURE OUTPUT operator_list.h CONTENT "#define AFTERMATH_OPERATORS(X) @operators@\n" @ONLY)
