weft_library(WeftCUDA
  Compile.cpp
  DeviceCode.cpp
  DispatchRules.cpp
  Entries.cpp
  Experts.cpp
  Kernels.cpp
  MergeProjections.cpp
  PTX.cpp
  Packing.cpp
  Prepare.cpp
  Products.cpp
  State.cpp
  LINK WeftNative
)
weft_embed_archives(WeftCUDA Compile.cpp
  WeftRuntimeCUDA WeftSystemCUDA WeftSimulatorCUDA)
add_dependencies(WeftCUDA WeftDeviceBitcode)
set(bitcode_dir ${PROJECT_BINARY_DIR}/lib/Runtime/CUDA)
weft_embed(PTX.cpp WEFT_DEVICE_KERNELS ${bitcode_dir}/kernels.bc)
weft_embed(PTX.cpp WEFT_DEVICE_MATH ${bitcode_dir}/math.bc)

# Its loops visit every weight of a model.
set_source_files_properties(Packing.cpp PROPERTIES
  COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)
