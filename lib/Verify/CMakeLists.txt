weft_library(WeftVerify
  Adapter.cpp
  Checker.cpp
  Comparison.cpp
  History.cpp
  NonFinite.cpp
  Reproducer.cpp
  SampleInputs.cpp
  LINK WeftRun
)
