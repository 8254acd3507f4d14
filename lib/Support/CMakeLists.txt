weft_library(WeftSupport
  ElementTypes.cpp
  Files.cpp
  Mappings.cpp
  OutputFiles.cpp
)
