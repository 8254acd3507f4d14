weft_library(WeftStableHLO
  Export.cpp
  ExportPrimitives.cpp
  Forms.cpp
  Import.cpp
  ImportElementwise.cpp
  ImportIndexing.cpp
  ImportLayout.cpp
  ImportSums.cpp
  Legalize.cpp
  Source.cpp
  StandIns.cpp
  Writer.cpp
  LINK WeftLinalg
)
