# The plugin needs the options, and neither ONNX nor a back end.
weft_library(WeftRegistration
  OptionTable.cpp
  Options.cpp
  Registration.cpp
  LINK WeftLinalg
)

if(WEFT_ENABLE_TOOLS)
  weft_library(WeftCompiler
    CAPI.cpp
    Compile.cpp
    Job.cpp
    JobChecks.cpp
    JobOutput.cpp
    PassPlan.cpp
    Session.cpp
    LINK WeftONNX WeftRegistration WeftReport WeftVerify
  )
  weft_embed(JobOutput.cpp WEFT_MODEL_HEADER
    ${PROJECT_SOURCE_DIR}/include/weft/Runtime/Model.h)
endif()
