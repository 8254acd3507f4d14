# A project of its own: configure it with -DCMAKE_PREFIX_PATH=<Weft's prefix>.
cmake_minimum_required(VERSION 3.20)
project(OutsideCompiler CXX)

find_package(Weft REQUIRED)

add_executable(outside-compiler main.cpp)
target_link_libraries(outside-compiler PRIVATE Weft::Transforms)

function(generate output generator)
  list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I)
  add_custom_command(OUTPUT ${output}
    COMMAND ${LLVM_TOOLS_BINARY_DIR}/mlir-tblgen ${generator} -dialect=outside
            -I${Weft_PREFIX}/include ${MLIR_INCLUDE_DIRS}
            ${CMAKE_CURRENT_SOURCE_DIR}/OutsideOps.td -o ${output}
    DEPENDS OutsideOps.td)
  target_sources(outside-opt PRIVATE ${output})
endfunction()

if(TARGET Weft::Compiler)
  add_executable(outside-opt OutsideOpt.cpp)
  generate(Dialect.h.inc -gen-dialect-decls)
  generate(Dialect.cpp.inc -gen-dialect-defs)
  generate(Ops.h.inc -gen-op-decls)
  generate(Ops.cpp.inc -gen-op-defs)
  target_include_directories(outside-opt PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(outside-opt PRIVATE Weft::Compiler)
endif()
