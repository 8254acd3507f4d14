weft_library(WeftONNX
  Contrib.cpp
  Export.cpp
  GraphBuilder.cpp
  IntegerProducts.cpp
  Layers.cpp
  Legalize.cpp
  LegalizeAttention.cpp
  LegalizePrimitives.cpp
  LegalizeSizes.cpp
  Operators.cpp
  Quantized.cpp
  Stages.cpp
  Translator.cpp
  LINK WeftImport WeftTransforms
)
