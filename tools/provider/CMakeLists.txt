# It links no LLVM, and hides its ONNX from a host that may have another.
add_library(WeftExecutionProvider MODULE
  Compiler.cpp
  Context.cpp
  Factory.cpp
  GroupWriter.cpp
  Kernel.cpp
  Library.cpp
  Partition.cpp
  Planner.cpp
  Provider.cpp
)
target_include_directories(WeftExecutionProvider
  PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_include_directories(WeftExecutionProvider SYSTEM PRIVATE
  ${WEFT_ONNXRUNTIME_HEADERS} ${WEFT_ONNX_ROOT}/include ${Protobuf_INCLUDE_DIRS})
target_compile_definitions(WeftExecutionProvider
  PRIVATE WEFT_VERSION="${PROJECT_VERSION}")
target_link_libraries(WeftExecutionProvider PRIVATE
  Weft::libonnx ${CMAKE_DL_LIBS})
target_link_options(WeftExecutionProvider PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map,-z,defs)
add_dependencies(WeftExecutionProvider compile-worker)

add_executable(compile-worker Worker.cpp)
target_include_directories(compile-worker PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(compile-worker PRIVATE Weft)
set_target_properties(compile-worker PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/weft
  INSTALL_RPATH "$ORIGIN/..")

install(TARGETS WeftExecutionProvider compile-worker
  RUNTIME DESTINATION lib/weft COMPONENT tools
  LIBRARY DESTINATION lib COMPONENT tools)
