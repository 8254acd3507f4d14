weft_library(WeftCPU
  Compile.cpp
  Convolutions.cpp
  DispatchRules.cpp
  Experts.cpp
  GeneratedKernels.cpp
  IntegerConvolutions.cpp
  KernelFamilies.cpp
  Packing.cpp
  Prepare.cpp
  QuantizedPanels.cpp
  Sine.cpp
  State.cpp
  TiedTables.cpp
  TunedKernels.cpp
  WholeNumbers.cpp
  LINK WeftNative
)
weft_embed_archives(WeftCPU KernelFamilies.cpp ${WEFT_CPU_ARCHIVES})
