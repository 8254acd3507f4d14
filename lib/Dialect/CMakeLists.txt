weft_library(WeftDialect
  Cleanup.cpp
  Decompositions.cpp
  Entry.cpp
  Evaluator.cpp
  Ops.cpp
  Placement.cpp
  Quantization.cpp
  ShapeRules.cpp
  SizeAnalysis.cpp
  SizeExpr.cpp
  TensorBuilder.cpp
  LINK WeftSupport
)
