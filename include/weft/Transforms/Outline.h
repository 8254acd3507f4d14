//===- Outline.h - A staged function as several ---------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_TRANSFORMS_OUTLINE_H
#define WEFT_TRANSFORMS_OUTLINE_H

#include "mlir/IR/BuiltinOps.h"
#include "weft/Dialect/Ops.h"
#include "llvm/Support/JSON.h"

namespace mlir::weft {

/// A tensor that goes into or out of some stretch.
struct Link {
  std::string name;
  RankedTensorType type;
  /// The stage that computes it; none for the model's inputs, which come first.
  std::optional<int64_t> stage;
  /// The input whose memory it has, if it is state.
  std::optional<int64_t> state;
};

struct Stretch {
  /// None for the checks of the inputs, which every stage makes.
  std::optional<int64_t> stage;
  /// Holds the one function `main`.
  OwningOpRef<ModuleOp> module;
  /// Numbers of links.
  SmallVector<int64_t> inputs, outputs;
};

struct Outline {
  std::vector<Link> links;
  std::vector<Stretch> stretches;
  /// The link of each of the model's outputs.
  SmallVector<int64_t> results;
};

/// Makes a model of each `weft.stage` of `function`, which is in a module. A
/// function without any is one stretch.
FailureOr<Outline> outlineStages(func::FuncOp function);

/// Returns the stretches that some stage runs, with their names: `stretchN`.
/// With `stage`, those of others are left out.
SmallVector<std::pair<const Stretch *, std::string>>
nameStretches(const Outline &outline, std::optional<int64_t> stage);

/// Returns the manifest that says how they connect. `describe` adds to a
/// stretch's entry where it is found, given its name.
llvm::json::Value describeOutline(
    func::FuncOp function, const Outline &outline,
    function_ref<void(llvm::json::Object &, StringRef name)> describe);

/// Returns `STEM.stages.json` for a `path` of `STEM.EXTENSION`.
std::string getManifestPath(StringRef path);

} // namespace mlir::weft

#endif // WEFT_TRANSFORMS_OUTLINE_H
