//===- Weights.h - Weights that stay in their files -----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_WEIGHTS_WEIGHTS_H
#define WEFT_WEIGHTS_WEIGHTS_H

#include "mlir/IR/BuiltinOps.h"
#include "weft/Dialect/Ops.h"
#include "weft/Support/OutputFiles.h"

namespace mlir::weft {

/// The version of .mlir files and of their side files.
inline constexpr int64_t formatVersion = 1;
/// The module attribute that holds it.
inline constexpr llvm::StringLiteral versionAttrName = "weft.version";
/// The module attribute that holds the fingerprint of the side file.
inline constexpr llvm::StringLiteral weightsAttrName = "weft.weights";
/// The module attribute that says where weights lie in other files.
inline constexpr llvm::StringLiteral referencesAttrName = "weft.references";

inline StringRef getBytes(DenseResourceElementsAttr weight) {
  return {weight.getData().data(), weight.getData().size()};
}

/// Returns true if all elements are the same.
bool isUniform(DenseResourceElementsAttr weight);

/// Returns the size of a static tensor, or the largest number if it overflows.
uint64_t countBytes(ShapedType type);

/// Gives a weight that was only named its `bytes`, which lie in `file`.
void attachBytes(DenseResourceElementsAttr weight, StringRef bytes,
                 MappedFile file);

/// Returns the row-major bytes of a weight or a constant, perhaps reshaped, or
/// null for anything else.
MappedFile findStoredBytes(Value tensor);

/// Names `bytes`, which lie in `file`, without copying them. The name gets a
/// suffix if it is taken.
DenseResourceElementsAttr makeWeightAttr(RankedTensorType type, StringRef name,
                                         StringRef bytes, MappedFile file);

/// Copies row-major bytes, with one for each boolean, into an attribute.
DenseElementsAttr makeDenseAttr(RankedTensorType type, StringRef bytes);

/// Returns the row-major bytes of an attribute, with one for each boolean.
std::string getDenseBytes(DenseElementsAttr attr);

/// Returns each weight that `root` mentions once, in order.
SmallVector<DenseResourceElementsAttr> collectWeights(Operation *root);

int64_t countWeightBytes(Operation *root);

/// Fails if some weight was read without its side file.
Error checkWeightsPresent(Operation *root);

/// Moves the elements of all weights into the IR.
Error inlineWeights(ModuleOp module);

/// Prints IR. That of an imported model shows its nodes' names, and no weights.
void printModule(ModuleOp module, raw_ostream &stream, bool isGeneric = false);

/// Returns `out.weights.safetensors` for `out.mlir`.
std::string getSideFilePath(StringRef mlirPath);

/// Writes the weights, if any, beside `mlirPath` and records their fingerprint
/// in `module`. With `refers`, those that lie in a file already stay there.
Error writeSideFile(ModuleOp module, StringRef mlirPath, OutputFiles &outputs,
                    bool refers = false);

/// Records in `module` where its weights lie, and returns those that are in no
/// file.
SmallVector<DenseResourceElementsAttr>
referToWeights(ModuleOp module, StringRef mlirPath, OutputFiles &outputs);
/// Maps the files that `module`, read from `mlirPath`, refers to.
Error attachReferences(ModuleOp module, StringRef mlirPath);

/// Returns the path of `file` from the folder that `neighbour` is in.
std::string getPathFrom(StringRef neighbour, StringRef file);

/// Upgrades `module`, and maps the side file that it, read from `mlirPath`, has
/// recorded. It is the one named after `mlirPath`, or else another in the same
/// folder that has the fingerprint, so renaming either file is harmless. Maps
/// the files that it refers to as well.
Error attachSideFile(ModuleOp module, StringRef mlirPath);

} // namespace mlir::weft

#endif // WEFT_WEIGHTS_WEIGHTS_H
