weft_library(WeftWeights
  SideFile.cpp
  Weights.cpp
  LINK WeftDialect WeftSupport
)
