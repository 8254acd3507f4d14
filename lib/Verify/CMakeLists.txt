weft_library(WeftVerify
  Adapter.cpp
  Checker.cpp
  Comparison.cpp
  History.cpp
  NonFinite.cpp
  Reproducer.cpp
  SampleInputs.cpp
  Witness.cpp
  LINK WeftRun
)
if(WEFT_HAS_ONNXRUNTIME)
  target_include_directories(WeftVerify SYSTEM PRIVATE ${WEFT_ONNXRUNTIME_HEADERS})
  set_source_files_properties(Witness.cpp PROPERTIES
    COMPILE_DEFINITIONS WEFT_HAS_ONNXRUNTIME)
endif()
