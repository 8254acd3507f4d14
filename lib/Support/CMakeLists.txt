weft_library(WeftSupport
  DecoderNames.cpp
  ElementTypes.cpp
  Files.cpp
  Mappings.cpp
  Messages.cpp
  OutputFiles.cpp
)
