cmake_minimum_required(VERSION 3.20)
project(FusionPlugin CXX)

find_package(Weft REQUIRED)

add_library(FusionPlugin MODULE Plugin.cpp)
set_target_properties(FusionPlugin PROPERTIES PREFIX "")
# A static library would be a second copy of Weft in opt-tool's process.
target_link_libraries(FusionPlugin PRIVATE Weft::Library Weft::Options)

set(LLVM_TARGET_DEFINITIONS Ops.td)
list(APPEND CMAKE_MODULE_PATH ${LLVM_CMAKE_DIR} ${MLIR_CMAKE_DIR})
include(TableGen)
include(AddLLVM)
include(AddMLIR)
include_directories(SYSTEM ${Weft_PREFIX}/include ${MLIR_INCLUDE_DIRS}
  ${PROJECT_BINARY_DIR})
mlir_tablegen(Dialect.h.inc -gen-dialect-decls -dialect=my)
mlir_tablegen(Dialect.cpp.inc -gen-dialect-defs -dialect=my)
mlir_tablegen(Ops.h.inc -gen-op-decls)
mlir_tablegen(Ops.cpp.inc -gen-op-defs)
target_sources(FusionPlugin PRIVATE ${TABLEGEN_OUTPUT})
