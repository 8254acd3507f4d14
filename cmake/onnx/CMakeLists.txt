# Builds ONNX's C++ library from the sources that its Python wheel carries, so
# that one pinned package gives the compiler and its tests the same ONNX.
cmake_minimum_required(VERSION 3.20)
project(WeftONNX CXX)

set(ONNX_SOURCE_ROOT "" CACHE PATH "The folder that holds the onnx package")
find_package(Protobuf REQUIRED)

set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
foreach(name onnx-ml onnx-operators-ml onnx-data)
  set(stem ${generated}/onnx/${name})
  add_custom_command(OUTPUT ${stem}.pb.cc ${stem}.pb.h
    COMMAND protobuf::protoc -I ${ONNX_SOURCE_ROOT} --cpp_out ${generated}
            ${ONNX_SOURCE_ROOT}/onnx/${name}.proto)
  list(APPEND messages ${stem}.pb.cc)
endforeach()

set(onnx ${ONNX_SOURCE_ROOT}/onnx)
file(GLOB_RECURSE sources
  ${onnx}/common/*.cc ${onnx}/defs/*.cc ${onnx}/inliner/*.cc
  ${onnx}/shape_inference/*.cc ${onnx}/version_converter/*.cc)
add_library(onnx STATIC ${messages} ${sources} ${onnx}/checker.cc)
target_compile_features(onnx PUBLIC cxx_std_17)
target_compile_definitions(onnx PUBLIC ONNX_ML=1 ONNX_NAMESPACE=onnx)
target_include_directories(onnx PRIVATE ${ONNX_SOURCE_ROOT} ${generated})
target_link_libraries(onnx PUBLIC protobuf::libprotobuf-lite)
set_target_properties(onnx PROPERTIES POSITION_INDEPENDENT_CODE ON)
# Only the messages are hot; optimising the schemas would triple this build.
set_source_files_properties(${messages} PROPERTIES COMPILE_OPTIONS -O2)

install(TARGETS onnx ARCHIVE DESTINATION lib)
install(DIRECTORY ${onnx} ${generated}/onnx DESTINATION include
  FILES_MATCHING PATTERN "*.h")
