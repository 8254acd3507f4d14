weft_library(WeftSupport
  ElementTypes.cpp
  Files.cpp
  Mappings.cpp
  Messages.cpp
  OutputFiles.cpp
)
