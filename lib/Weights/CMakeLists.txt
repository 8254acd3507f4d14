weft_library(WeftWeights
  Numbers.cpp
  References.cpp
  SideFile.cpp
  Weights.cpp
  LINK WeftDialect WeftSupport
)
