weft_library(WeftLinalg
  Externals.cpp
  Primitives.cpp
  Scalars.cpp
  StorageTypes.cpp
  WeftToLinalg.cpp
  LINK WeftTransforms
)
