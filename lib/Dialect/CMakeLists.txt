file(GLOB composite_ops CONFIGURE_DEPENDS Ops/*.cpp)

weft_library(WeftDialect
  Answers.cpp
  Attributes.cpp
  Cleanup.cpp
  Entry.cpp
  Evaluator.cpp
  Ops.cpp
  ${composite_ops}
  Placement.cpp
  Quantization.cpp
  ShapeChecks.cpp
  ShapeRules.cpp
  SizeAnalysis.cpp
  SizeExpr.cpp
  TensorBuilder.cpp
  LINK WeftSupport
)
