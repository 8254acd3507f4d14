file(GLOB matchers CONFIGURE_DEPENDS Fuse/*.cpp)

weft_library(WeftTransforms
  AttachWeights.cpp
  Decompose.cpp
  Extract.cpp
  ${matchers}
  GraphRewriter.cpp
  IdentityGathers.cpp
  InlineCalls.cpp
  Interface/AppendingBranches.cpp
  Interface/CacheWriter.cpp
  Interface/CrossCache.cpp
  Interface/FindState.cpp
  Interface/KVCache.cpp
  Interface/LeftPadding.cpp
  Interface/Loss.cpp
  Interface/PadToCapacity.cpp
  Interface/RowLengths.cpp
  Interface/SetHead.cpp
  NamePattern.cpp
  Normalize/ArithmeticRules.cpp
  Normalize/ChoiceRules.cpp
  Normalize/LayoutRules.cpp
  Normalize/Normalize.cpp
  Normalize/ShareWeights.cpp
  Pipeline.cpp
  Place/ChunkLMHead.cpp
  Place/HeadLoops.cpp
  Place/LogitUses.cpp
  Place/Parts.cpp
  Place/QuantizedParts.cpp
  Place/Ranks.cpp
  Place/RowSelection.cpp
  Place/Shard.cpp
  Place/SplitAllReduce.cpp
  Place/Sums.cpp
  Place/Vocabulary.cpp
  Precision/Autocast.cpp
  Precision/Compensation.cpp
  Precision/Converter.cpp
  Precision/HoistMask.cpp
  Precision/KeepWide.cpp
  Precision/LowerAutocast.cpp
  Precision/Masks.cpp
  Precision/NarrowLayers.cpp
  Precision/Quantize.cpp
  Precision/Quantizer.cpp
  Precision/RepairMasks.cpp
  Precision/SpreadOutliers.cpp
  Stages/AssignStages.cpp
  Stages/Balance.cpp
  Stages/FindBatch.cpp
  Stages/Manifest.cpp
  Stages/Outline.cpp
  Stages/StageBuilder.cpp
  Train/Backward.cpp
  Train/Derivatives.cpp
  Train/FreeParameters.cpp
  Train/HeadBackward.cpp
  Train/LoadWeights.cpp
  Train/Optimizer.cpp
  Train/Parameters.cpp
  Train/State.cpp
  Train/Train.cpp
  Train/Twin.cpp
  LINK WeftAnalysis
)

# Its loops visit every weight of a model many times.
set_source_files_properties(Precision/Compensation.cpp Precision/Quantizer.cpp
  PROPERTIES
  COMPILE_OPTIONS "-O3;-fno-trapping-math" SKIP_PRECOMPILE_HEADERS ON)
