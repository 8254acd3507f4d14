//===- OptOptions.h - The flags of opt-tool -------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_DRIVER_OPTOPTIONS_H
#define WEFT_LIB_DRIVER_OPTOPTIONS_H

#include "mlir/Pass/PassRegistry.h"
#include "weft/Import/Import.h"
#include "weft/Transforms/Passes.h"
#include "llvm/Support/CommandLine.h"

namespace mlir::weft {

namespace cl = llvm::cl;

enum class Emit { Weft, Linalg };
enum class WeightPlace { File, Inline, Reference };
enum class IOTypes { Keep, Narrow };
enum class WeightStorage { Exact, F32 };
enum class OnnxTarget { Standard, OnnxRuntime };

struct OptOptions {
  cl::OptionCategory files{"Input and output"}, pipeline{"Pipeline"},
      head{"LM head and cache"}, precision{"Precision"}, placement{"Placement"},
      training{"Training"}, checking{"Explaining and checking"};

  cl::opt<std::string> input{
      cl::Positional, cl::init("-"), cl::cat(files),
      cl::desc("<model.onnx, model.onnxtxt or in.mlir>")};
  cl::opt<std::string> output{
      "o", cl::value_desc("file"), cl::init("-"), cl::cat(files),
      cl::desc(
          "Write MLIR, or by this name ONNX (.onnx) or native code (.so)")};
  cl::opt<Emit> emit{
      "emit", cl::cat(files), cl::desc("The dialects of MLIR output"),
      cl::values(clEnumValN(Emit::Weft, "weft", "Weft's own (default)"),
                 clEnumValN(Emit::Linalg, "linalg", "Only upstream ones"))};
  cl::list<std::string> keep{
      "keep", cl::value_desc("op"), cl::CommaSeparated, cl::cat(files),
      cl::desc("In linalg, leave these ops as calls of external functions")};
  cl::opt<WeightPlace> weights{
      "weights", cl::cat(files), cl::desc("Where large weights are kept"),
      cl::values(
          clEnumValN(WeightPlace::File, "file",
                     "In a file beside the output (default for MLIR)"),
          clEnumValN(WeightPlace::Inline, "inline",
                     "In the output itself (default for ONNX up to 2 GB)"),
          clEnumValN(WeightPlace::Reference, "reference",
                     "Where the input has them"))};
  cl::opt<OnnxTarget> onnxTarget{
      "onnx-target", cl::cat(files),
      cl::desc("The operators that ONNX output may use"),
      cl::values(
          clEnumValN(OnnxTarget::Standard, "standard",
                     "Only ONNX's own (default)"),
          clEnumValN(OnnxTarget::OnnxRuntime, "ort", "ONNX Runtime's too"))};
  cl::opt<int> opset{
      "opset", cl::value_desc("N"), cl::cat(files),
      cl::desc("The opset of ONNX output; by default what fused ops need")};
  cl::opt<std::string> extract{
      "extract", cl::value_desc("from,...:to,..."), cl::cat(files),
      cl::desc("Keep only the subgraph between these tensors")};
  cl::opt<std::string> cpu{
      "cpu", cl::value_desc("name"), cl::cat(files),
      cl::desc("The CPU that native code is for; by default this one")};
  cl::opt<std::string> triple{
      "triple", cl::Hidden, cl::cat(files),
      cl::desc("The architecture of --cpu, if it is not this machine's")};
  cl::list<std::string> linkedFiles{
      "link", cl::Hidden, cl::value_desc("file"), cl::cat(files),
      cl::desc("A part of the runtime, or a system library, for --triple")};
  cl::opt<WeightStorage> weightStorage{
      "weight-storage", cl::cat(files),
      cl::desc("How native code stores f32 weights"),
      cl::values(clEnumValN(WeightStorage::Exact, "exact",
                            "In 16 bits where no bit changes (default)"),
                 clEnumValN(WeightStorage::F32, "f32", "Always in 32 bits"))};
  cl::list<std::string> dims{
      "dim", cl::value_desc("label=N"), cl::CommaSeparated, cl::cat(files),
      cl::desc("Fix the size of the inputs' axes that have this label")};
  cl::opt<Defaults> defaults{
      "defaults", cl::cat(files),
      cl::desc("What becomes of inputs that have a default"),
      cl::values(
          clEnumValN(
              Defaults::Auto, "auto",
              "Optional inputs, unless all weights are listed so (default)"),
          clEnumValN(Defaults::Inputs, "inputs", "Optional inputs"),
          clEnumValN(Defaults::Weights, "weights", "Weights"))};
  cl::opt<bool> splitInputFile{
      "split-input-file", cl::cat(files),
      cl::desc("Treat each part of an MLIR input by itself")};

  cl::opt<bool> importOnly{"O0", cl::cat(pipeline), cl::desc("Only import")};
  cl::opt<std::string> stopAfter{
      "stop-after", cl::value_desc("phase"), cl::cat(pipeline),
      cl::desc("Stop after import, normalize, fuse, interface, precision, "
               "place or train")};
  cl::list<std::string> skip{
      "skip", cl::value_desc("pass"), cl::CommaSeparated, cl::cat(pipeline),
      cl::desc("Leave these passes out of the default pipeline")};
  cl::list<std::string> decompose{
      "decompose", cl::value_desc("op"), cl::CommaSeparated, cl::cat(pipeline),
      cl::desc("Expand these ops into primitives, however they arrived")};
  PassPipelineCLParser passes{"", "Run only these passes:", "p"};

  cl::opt<std::string> headChunk{
      "lm-head-chunk", cl::value_desc("auto|off|N"), cl::init("auto"),
      cl::cat(head),
      cl::desc("How many tokens' logits are computed at a time")};
  cl::opt<Logits> logits{
      "logits", cl::cat(head), cl::desc("The positions that get logits"),
      cl::values(clEnumValN(Logits::All, "all", "All of them (default)"),
                 clEnumValN(Logits::Last, "last", "Only the last"))};
  cl::opt<Head> headOutput{
      "head", cl::cat(head), cl::desc("What the model gives for its logits"),
      cl::values(clEnumValN(Head::Logits, "logits", "The logits (default)"),
                 clEnumValN(Head::Argmax, "argmax", "The likeliest token"),
                 clEnumValN(Head::Logprobs, "logprobs",
                            "The log-probability of each of the 'labels'"),
                 clEnumValN(Head::Loss, "loss",
                            "The mean cross entropy of the 'labels'"))};
  cl::opt<int64_t> kvCache{
      "kv-cache", cl::value_desc("N"), cl::cat(head),
      cl::desc("Keep caches of N positions, updated in place")};

  cl::opt<NarrowType> autocast{
      "autocast", cl::cat(precision),
      cl::desc("Compute products in a 16-bit type"),
      cl::values(clEnumValN(NarrowType::BF16, "bf16", "bfloat16"),
                 clEnumValN(NarrowType::F16, "f16", "float16"))};
  cl::opt<IOTypes> ioTypes{
      "io-types", cl::cat(precision),
      cl::desc("The types of the inputs and outputs under --autocast"),
      cl::values(clEnumValN(IOTypes::Keep, "keep", "The source's (default)"),
                 clEnumValN(IOTypes::Narrow, "narrow", "The 16-bit type"))};
  cl::opt<Scheme> quantize{"quantize", cl::cat(precision),
                           cl::desc("Store the weights in few bits"),
                           listSchemes()};
  cl::opt<Activations> activations{
      "quantize-activations", cl::cat(precision),
      cl::desc("What quantised weights are multiplied with"),
      listActivations()};
  cl::opt<double> outlierThreshold{
      "outlier-threshold", cl::value_desc("X"),
      cl::init(WeftQuantizeOptions().threshold), cl::cat(precision),
      cl::desc("For int8, multiply as floats the columns with a magnitude "
               "above X; by default 6, and 0 for none")};
  cl::list<std::string> keepWide{
      "keep-wide", cl::value_desc("regex"), cl::cat(precision),
      cl::desc("Neither narrow nor quantise the nodes, weights and modules "
               "with such names")};

  cl::opt<int64_t> tensorParallel{
      "tensor-parallel", cl::value_desc("N"), cl::init(1), cl::cat(placement),
      cl::desc("Split the weights and the work among N ranks")};
  cl::opt<int64_t> pipelineStages{"pipeline-stages", cl::value_desc("N"),
                                  cl::cat(placement),
                                  cl::desc("Cut the model into N stages")};
  cl::list<int64_t> layersPerStage{
      "layers-per-stage", cl::value_desc("A,B,..."), cl::CommaSeparated,
      cl::cat(placement),
      cl::desc("Cut it so that the stages have these numbers of layers")};
  cl::opt<std::string> stageMemory{
      "stage-memory", cl::value_desc("bytes"), cl::cat(placement),
      cl::desc("The most weights and caches on one rank, as in 500M or 8G")};
  cl::opt<int64_t> stagePositions{
      "stage-positions", cl::value_desc("N"), cl::init(128), cl::cat(placement),
      cl::desc(
          "The sequence length to balance the stages for; by default 128")};

  cl::opt<bool> train{
      "train", cl::cat(training),
      cl::desc("Make one step of training, which gives the loss")};
  cl::list<std::string> trainable{
      "trainable", cl::value_desc("regex"), cl::cat(training),
      cl::desc("Train only the weights, nodes and modules with such names")};
  cl::opt<Optimizer> optimizer{
      "optimizer", cl::init(Optimizer::AdamW), cl::cat(training),
      cl::desc("How the weights are updated"), listOptimizers()};
  cl::opt<double> learningRate{
      "learning-rate", cl::value_desc("X"), cl::init(-1), cl::cat(training),
      cl::desc("By default 0.001, but 0.01 for Adagrad and 1 for Prodigy")};
  cl::opt<double> weightDecay{"weight-decay", cl::value_desc("X"), cl::init(-1),
                              cl::cat(training),
                              cl::desc("By default 0, but 0.01 for AdamW")};
  cl::opt<double> momentum{"momentum", cl::value_desc("X"), cl::cat(training),
                           cl::desc("SGD's momentum; by default 0")};
  cl::list<double> betas{
      "betas", cl::value_desc("X,Y"), cl::CommaSeparated, cl::cat(training),
      cl::desc("The decays of the two moments; by default 0.9,0.999")};
  cl::opt<double> epsilon{"epsilon", cl::value_desc("X"), cl::init(-1),
                          cl::cat(training),
                          cl::desc("By default 1e-8, but 1e-10 for Adagrad")};
  cl::opt<StateType> optimizerState{
      "optimizer-state", cl::cat(training),
      cl::desc("How the optimiser's moments are kept"), listStateTypes()};
  cl::opt<bool> recompute{
      "recompute", cl::cat(training),
      cl::desc("Keep only each layer's input, and compute the layer again")};
  cl::opt<bool> tieWeights{
      "tie-weights", cl::cat(training),
      cl::desc("Train as one all weights that start equal, and not only a head "
               "and its embedding")};
  cl::opt<std::string> trainedWeights{
      "trained-weights", cl::value_desc("checkpoint"), cl::cat(training),
      cl::desc("Take the weights that training has saved in this file")};

  cl::opt<bool> remarks{"remarks", cl::cat(checking),
                        cl::desc("Print each rewrite and each near miss")};
  cl::opt<std::string> report{
      "report", cl::value_desc("file.json|file.html"), cl::cat(checking),
      cl::desc("Write the remarks, and the effect of each pass")};
  cl::opt<bool> verify{"verify", cl::cat(checking),
                       cl::desc("Run the output beside the unoptimised model")};
  cl::opt<std::string> verifyInputs{
      "verify-inputs", cl::value_desc("folder"), cl::cat(checking),
      cl::desc("Verify on these inputs, and against outputs beside them")};
  cl::opt<double> verifyTolerance{
      "verify-tolerance", cl::value_desc("X"), cl::cat(checking),
      cl::desc("The largest error, as a share of the largest value or of 1")};
  cl::opt<std::string> reproducer{
      "reproducer", cl::value_desc("folder"), cl::cat(checking),
      cl::desc("If a pass crashes or fails --verify, save a small test here")};
  cl::opt<bool> verifyDiagnostics{
      "verify-diagnostics", cl::cat(checking),
      cl::desc("Match diagnostics against expected-* comments")};

  bool isVerifying() const {
    return verify || !verifyInputs.empty() ||
           verifyTolerance.getNumOccurrences();
  }
};

} // namespace mlir::weft

#endif // WEFT_LIB_DRIVER_OPTOPTIONS_H
