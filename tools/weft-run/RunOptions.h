//===- RunOptions.h - The flags of weft-run -------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_TOOLS_WEFT_RUN_RUNOPTIONS_H
#define WEFT_TOOLS_WEFT_RUN_RUNOPTIONS_H

#include "weft/Run/Generator.h"
#include "llvm/Support/CommandLine.h"

namespace mlir::weft {

namespace cl = llvm::cl;

struct RunOptions {
  cl::OptionCategory category{"Inputs, outputs and threads"},
      generation{"Generation"}, training{"Training"};

  cl::opt<std::string> model{cl::Positional, cl::Required, cl::cat(category),
                             cl::desc("<model.onnx, out.mlir or model.so>")};
  cl::opt<std::string> inputs{
      "inputs", cl::value_desc("folder"), cl::init("."), cl::cat(category),
      cl::desc("Where input_N.pb or NAME.npy are read")};
  cl::opt<std::string> outputs{
      "outputs", cl::value_desc("folder"), cl::cat(category),
      cl::desc("Where the outputs are written, in the inputs' form")};
  cl::opt<unsigned> threads{"threads", cl::value_desc("N"), cl::cat(category),
                            cl::desc("How many threads to use; by default one "
                                     "for each CPU that may be used")};
  cl::opt<unsigned> repeat{
      "repeat", cl::value_desc("N"), cl::cat(category),
      cl::desc("Time N more runs, and print the result as JSON")};
  cl::opt<unsigned> microBatches{
      "micro-batches", cl::value_desc("N"), cl::cat(category),
      cl::desc("Into how many parts a pipeline splits the batch; by default "
               "four for each stage")};
  cl::opt<bool> partialSum{
      "partial-sum", cl::cat(category),
      cl::desc("Run a model that sums over ranks as its only rank")};
  cl::opt<bool> noCache{
      "no-cache", cl::cat(category),
      cl::desc(
          "Neither look for compiled code in the cache, nor keep it there")};
  cl::opt<bool> plain{
      "plain", cl::cat(category),
      cl::desc("Compile without fusion or tuned kernels, as a reference")};

  cl::opt<unsigned> generate{"generate", cl::value_desc("N"),
                             cl::cat(generation),
                             cl::desc("Continue the prompt by up to N tokens")};
  cl::opt<std::string> prompt{
      "prompt", cl::value_desc("ids"), cl::cat(generation),
      cl::desc("Token ids, as in '1,2,3;4,5' for two rows; '-' reads a prompt "
               "from each line of standard input")};
  cl::opt<double> temperature{
      "temperature", cl::value_desc("X"), cl::cat(generation),
      cl::desc(
          "Sample at this temperature; by default take the likeliest token")};
  cl::opt<unsigned> topK{"top-k", cl::value_desc("N"), cl::cat(generation),
                         cl::desc("Sample from the N likeliest tokens only")};
  cl::opt<double> topP{
      "top-p", cl::value_desc("X"), cl::init(1), cl::cat(generation),
      cl::desc(
          "Sample from the fewest tokens whose probabilities add up to X")};
  cl::opt<double> repetitionPenalty{
      "repetition-penalty", cl::value_desc("X"), cl::init(1),
      cl::cat(generation),
      cl::desc("Make the tokens of the sequence so far less likely, if X is "
               "above 1")};
  cl::opt<uint64_t> seed{
      "seed", cl::value_desc("N"), cl::cat(generation),
      cl::desc("The seed for sampling and for dropout; by default 0")};
  cl::list<int64_t> stop{"stop", cl::value_desc("id"), cl::CommaSeparated,
                         cl::cat(generation),
                         cl::desc("End a row after one of these tokens")};
  cl::opt<unsigned> batch{
      "batch", cl::value_desc("N"), cl::cat(generation),
      cl::desc(
          "Continue at most N rows of the prompt at a time; the next takes "
          "the place of one that ends")};
  cl::opt<unsigned> prefill{
      "prefill", cl::value_desc("N"), cl::init(Generator::usualPiece),
      cl::cat(generation),
      cl::desc("Read a prompt in pieces of N positions; by default 512")};
  cl::opt<int64_t> kvCache{
      "kv-cache", cl::value_desc("N"), cl::init(2048), cl::cat(generation),
      cl::desc(
          "For an ONNX model, the positions of its caches; by default 2048")};

  cl::opt<unsigned> steps{
      "steps", cl::value_desc("N"), cl::init(1), cl::cat(training),
      cl::desc("Run N more steps; each folder in --inputs is a batch")};
  cl::opt<std::string> checkpoint{
      "checkpoint", cl::value_desc("file"), cl::cat(training),
      cl::desc("Save the weights and the optimiser's state here")};
  cl::opt<unsigned> checkpointEvery{
      "checkpoint-every", cl::value_desc("N"), cl::cat(training),
      cl::desc("Save after every N steps, and not only after the last")};
  cl::opt<bool> replaceCheckpoint{
      "replace-checkpoint", cl::cat(training),
      cl::desc("Let --checkpoint replace that of another run")};
  cl::opt<std::string> resume{"resume", cl::value_desc("file"),
                              cl::cat(training),
                              cl::desc("Go on from this checkpoint")};

  TokenSampler::Settings getSampling() const {
    return {temperature, topK, topP, repetitionPenalty, seed};
  }
  bool isGenerating() const { return generate.getNumOccurrences(); }
};

} // namespace mlir::weft

#endif // WEFT_TOOLS_WEFT_RUN_RUNOPTIONS_H
