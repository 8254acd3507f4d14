# What the CPU and CUDA targets share.
weft_library(WeftNative
  Erf.cpp
  Experts.cpp
  KernelCode.cpp
  Linker.cpp
  Machine.cpp
  Preparation.cpp
  QuantizedMatrix.cpp
  State.cpp
  WeightSource.cpp
  LINK WeftExec ${CMAKE_DL_LIBS}
)
weft_embed_archives(WeftNative Linker.cpp WeftRuntime)
set_property(SOURCE Linker.cpp APPEND PROPERTY
  COMPILE_DEFINITIONS WEFT_LLVM_TOOLS_DIR="${LLVM_TOOLS_BINARY_DIR}")

if(WEFT_USES_DYLIB)
  set_source_files_properties(Machine.cpp PROPERTIES
    COMPILE_DEFINITIONS WEFT_LINKS_ALL_TARGETS)
else()
  llvm_map_components_to_libnames(codegen native passes)
  target_link_libraries(WeftNative PUBLIC MLIRRegisterAllPasses
    MLIRBuiltinToLLVMIRTranslation MLIRLLVMToLLVMIRTranslation ${codegen})
endif()
