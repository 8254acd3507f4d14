weft_library(WeftCPU
  Compile.cpp
  DispatchRules.cpp
  GeneratedKernels.cpp
  Linker.cpp
  Packing.cpp
  Prepare.cpp
  QuantizedMatrix.cpp
  TunedKernels.cpp
  WeightSource.cpp
  LINK WeftExec ${CMAKE_DL_LIBS}
)
add_dependencies(WeftCPU ${WEFT_RUNTIME_LIBRARIES})
list(TRANSFORM WEFT_RUNTIME_LIBRARIES
  REPLACE ".+" "${CMAKE_ARCHIVE_OUTPUT_DIRECTORY}/lib\\0.a"
  OUTPUT_VARIABLE archives)
set(definitions
  WEFT_ARCHIVE_DIR="${CMAKE_ARCHIVE_OUTPUT_DIRECTORY}"
  WEFT_LLVM_TOOLS_DIR="${LLVM_TOOLS_BINARY_DIR}")
set_source_files_properties(Linker.cpp PROPERTIES
  OBJECT_DEPENDS "${archives}" COMPILE_DEFINITIONS "${definitions}")
if(WEFT_USES_DYLIB)
  set_source_files_properties(Compile.cpp PROPERTIES
    COMPILE_DEFINITIONS WEFT_LINKS_ALL_TARGETS)
else()
  llvm_map_components_to_libnames(codegen native passes)
  target_link_libraries(WeftCPU PUBLIC MLIRRegisterAllPasses
    MLIRBuiltinToLLVMIRTranslation MLIRLLVMToLLVMIRTranslation ${codegen})
endif()
