weft_library(WeftDriver
  CompiledModel.cpp
  Generate/Generator.cpp
  Generate/Prompts.cpp
  Generate/Sampler.cpp
  Job.cpp
  Npy.cpp
  OptTool.cpp
  PassPlan.cpp
  Report.cpp
  Session.cpp
  Tensor.cpp
  Verify/Adapter.cpp
  Verify/Checker.cpp
  Verify/Comparison.cpp
  Verify/History.cpp
  Verify/NonFinite.cpp
  Verify/Reproducer.cpp
  Verify/SampleInputs.cpp
  WeftRun.cpp
  LINK WeftCPU WeftImport WeftONNX
)
target_compile_definitions(WeftDriver PRIVATE WEFT_VERSION="${PROJECT_VERSION}")
