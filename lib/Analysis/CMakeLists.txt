weft_library(WeftAnalysis
  Axes.cpp
  Elements.cpp
  EvenRows.cpp
  Layers.cpp
  Matchers.cpp
  Ranges.cpp
  Sensitive.cpp
  WorkGraph.cpp
  LINK WeftDialect WeftWeights
)
