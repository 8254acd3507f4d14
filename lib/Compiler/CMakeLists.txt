# The plugin needs the options, and neither ONNX nor a back end.
weft_library(WeftRegistration
  OptionTable.cpp
  Options.cpp
  Registration.cpp
  LINK WeftStableHLO
)

if(WEFT_ENABLE_TOOLS)
  weft_library(WeftCompiler
    CAPI.cpp
    CodeCache.cpp
    Compile.cpp
    Job.cpp
    JobChecks.cpp
    JobOutput.cpp
    KeptNodes.cpp
    PassPlan.cpp
    Session.cpp
    LINK WeftCalibrate WeftONNX WeftRegistration WeftReport WeftVerify
  )
  if(WEFT_HAS_CUDA)
    target_link_libraries(WeftCompiler PUBLIC WeftCUDA)
    set_source_files_properties(JobOutput.cpp PROPERTIES
      COMPILE_DEFINITIONS WEFT_HAS_CUDA)
  endif()
  weft_embed(JobOutput.cpp WEFT_MODEL_HEADER
    ${PROJECT_SOURCE_DIR}/include/weft/Runtime/Model.h)
endif()
