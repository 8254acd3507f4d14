weft_library(WeftWeights
  Checkpoint.cpp
  Numbers.cpp
  References.cpp
  Safetensors.cpp
  SideFile.cpp
  Weights.cpp
  LINK WeftDialect WeftSupport
)
