//===- Report.h - What was done, and what was missed ----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_REPORT_REPORT_H
#define WEFT_REPORT_REPORT_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/PassManager.h"
#include "weft/Support/Messages.h"
#include "llvm/Support/JSON.h"
#include <set>

namespace mlir::weft {

/// Collects the remarks of a context and the effect of each pass.
class Report {
public:
  /// `echo`, if it is set, hears each remark as it is made.
  Report(MLIRContext &context, StringRef input, MessageHandler echo);

  void watch(PassManager &passes);
  /// Notes what the model is like before any pass.
  void recordSource(ModuleOp module);

  /// The remarks of passes that only serve a check are ignored.
  void setListening(bool listens) { isListening = listens; }

  /// Notes only where `trial` misses a `what`, and not again when that recurs.
  void hearMissesOf(StringRef what, function_ref<void()> trial);

  bool isEmpty() const { return remarks.empty(); }
  void printSummary(raw_ostream &stream) const;
  llvm::json::Value toJSON(ModuleOp result) const;

private:
  class Streamer;
  class Watcher;
  struct Entry {
    /// "fused", "missed" or "note".
    StringRef kind;
    std::string what, node, text;
  };

  std::string input;
  std::vector<Entry> remarks;
  llvm::json::Array passes;
  llvm::json::Object source;
  bool isListening = true;
  /// What is heard during a trial.
  std::optional<StringRef> tried;
  /// What the trial has missed, and at which node.
  std::set<std::pair<std::string, std::string>> triedMisses;
};

} // namespace mlir::weft

#endif // WEFT_REPORT_REPORT_H
