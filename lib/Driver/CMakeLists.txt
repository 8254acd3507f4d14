weft_library(WeftDriver
  CompiledModel.cpp
  Npy.cpp
  OptTool.cpp
  PassPlan.cpp
  Report.cpp
  Session.cpp
  Tensor.cpp
  WeftRun.cpp
  LINK WeftCPU WeftImport
)
target_compile_definitions(WeftDriver PRIVATE WEFT_VERSION="${PROJECT_VERSION}")
