weft_library(WeftLinalg
  Externals.cpp
  Primitives.cpp
  Scalars.cpp
  WeftToLinalg.cpp
  LINK WeftTransforms
)
