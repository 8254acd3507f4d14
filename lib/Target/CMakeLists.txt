weft_library(WeftLinalg
  Linalg/Primitives.cpp
  Linalg/Scalars.cpp
  Linalg/WeftToLinalg.cpp
  LINK WeftTransforms
)

weft_library(WeftONNX
  ONNX/Export.cpp
  ONNX/GraphBuilder.cpp
  ONNX/Legalize.cpp
  ONNX/Operators.cpp
  ONNX/Stages.cpp
  ONNX/Translator.cpp
  LINK WeftImport WeftTransforms
)

weft_library(WeftCPU
  CPU/Clusters.cpp
  CPU/Collectives.cpp
  CPU/Compile.cpp
  CPU/HostCode.cpp
  CPU/KernelLibrary.cpp
  CPU/KernelLowering.cpp
  CPU/Linker.cpp
  CPU/MemoryPlan.cpp
  CPU/Packing.cpp
  CPU/Prepare.cpp
  CPU/Scheduler.cpp
  CPU/Signature.cpp
  CPU/State.cpp
  CPU/TunedKernels.cpp
  CPU/View.cpp
  CPU/WeightSource.cpp
  LINK WeftLinalg WeftWeights ${CMAKE_DL_LIBS}
)
add_dependencies(WeftCPU ${WEFT_RUNTIME_LIBRARIES})
list(TRANSFORM WEFT_RUNTIME_LIBRARIES
  REPLACE ".+" "${CMAKE_ARCHIVE_OUTPUT_DIRECTORY}/lib\\0.a"
  OUTPUT_VARIABLE archives)
set(definitions
  WEFT_ARCHIVE_DIR="${CMAKE_ARCHIVE_OUTPUT_DIRECTORY}"
  WEFT_LLVM_TOOLS_DIR="${LLVM_TOOLS_BINARY_DIR}")
set_source_files_properties(CPU/Linker.cpp PROPERTIES
  OBJECT_DEPENDS "${archives}" COMPILE_DEFINITIONS "${definitions}")
