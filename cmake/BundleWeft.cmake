# The component `bundle` is installed over `tools`, for a wheel. Its libWeft.so
# holds the little of MLIR that Weft needs, and it brings the linker. auditwheel
# then adds LLVM and the other shared libraries.
if(NOT WEFT_ENABLE_TOOLS OR NOT WEFT_USES_DYLIB)
  return()
endif()

file(GLOB mlir_archives ${LLVM_LIBRARY_DIR}/libMLIR*.a)
add_library(WeftBundle SHARED EXCLUDE_FROM_ALL
  ${PROJECT_SOURCE_DIR}/tools/common/Library.cpp)
target_include_directories(WeftBundle PRIVATE ${PROJECT_SOURCE_DIR}/include)
weft_link_archives(WeftBundle)
target_link_libraries(WeftBundle PRIVATE
  ${mlir_archives} LLVM Weft::libonnx ${CMAKE_DL_LIBS})
file(CONFIGURE OUTPUT bundle.map CONTENT "{ global: weft[A-Z]*; local: *; };\n")
target_link_options(WeftBundle PRIVATE
  LINKER:--version-script=${PROJECT_BINARY_DIR}/bundle.map,--gc-sections,-z,defs)
set_target_properties(WeftBundle PROPERTIES
  OUTPUT_NAME Weft LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bundle)
install(TARGETS WeftBundle
  LIBRARY DESTINATION lib COMPONENT bundle EXCLUDE_FROM_ALL)

file(REAL_PATH ${LLVM_TOOLS_BINARY_DIR}/ld.lld linker)
install(PROGRAMS ${linker} DESTINATION lib/weft RENAME ld.lld
  COMPONENT bundle EXCLUDE_FROM_ALL)

# These are Debian's packages of what the wheel holds.
foreach(package libllvm22 libmlir-22 lld-22 libprotobuf-lite32 libbsd0 libedit2
    libffi8 libicu72 liblzma5 libmd0 libtinfo6 libxml2 libz3-4 libzstd1)
  install(FILES /usr/share/doc/${package}/copyright OPTIONAL
    DESTINATION share/licenses RENAME ${package}.txt
    COMPONENT bundle EXCLUDE_FROM_ALL)
endforeach()
