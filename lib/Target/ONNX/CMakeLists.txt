weft_library(WeftONNX
  Export.cpp
  GraphBuilder.cpp
  Layers.cpp
  Legalize.cpp
  LegalizeAttention.cpp
  LegalizePrimitives.cpp
  Operators.cpp
  Quantized.cpp
  Stages.cpp
  Translator.cpp
  LINK WeftImport WeftTransforms
)
