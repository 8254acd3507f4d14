//===- Entry.h - The function that stands for a model ---------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_DIALECT_ENTRY_H
#define WEFT_DIALECT_ENTRY_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "weft/Dialect/SizeExpr.h"

namespace mlir::weft {

/// The module attribute that keeps what the source said about itself.
inline constexpr llvm::StringLiteral sourceAttrName = "weft.source";

/// Returns the function `main`, or the only one, if all that it takes and gives
/// are tensors. Otherwise reports why not.
FailureOr<func::FuncOp> findEntry(ModuleOp module);

/// Returns the label of the input's axis that `symbol` stands for, or nothing.
StringRef getLabel(const SizeExpr::Atom &symbol);

/// Returns the name of a function's result, or a made-up one.
std::string getOutputName(func::FuncOp function, unsigned index);

/// Returns the axes that the caller does not get where their size is 1.
ArrayRef<int64_t> getSqueezedAxes(func::FuncOp function, unsigned index);

SmallVector<std::string> getInputNames(func::FuncOp function);
SmallVector<std::string> getOutputNames(func::FuncOp function);

/// Returns the number of the result that `argument` is tied to, if it is state.
std::optional<unsigned> getTiedResult(BlockArgument argument);

/// Makes `input` state, which the result numbered `result` replaces.
void tie(BlockArgument input, unsigned result);

/// The attribute that makes an input optional: it holds the value to use where
/// none is given.
inline constexpr llvm::StringLiteral defaultAttrName = "weft.default";

/// Returns null for an input that must be given.
ElementsAttr getDefault(BlockArgument input);
void removeDefault(BlockArgument input);

/// Returns true if an initializer of this name and type may be a parameter.
bool mayBeLearned(StringRef name, ShapedType type);

/// The attribute of a function that lists, as pairs of strings, what whoever
/// runs it must know. Compiled models keep them; see `weftGetProperties`.
inline constexpr llvm::StringLiteral propertiesAttrName = "weft.properties";

using Property = std::pair<StringRef, StringRef>;
SmallVector<Property> getProperties(func::FuncOp function);
void addProperties(func::FuncOp function, StringRef key,
                   ArrayRef<std::string> values);

/// Returns the attributes of an argument or a result with this name, whose axes
/// are labelled as the inputs' axes of the same sizes are.
DictionaryAttr describeTensor(MLIRContext *context, StringRef name,
                              ArrayRef<SizeExpr> shape);

/// Appends an argument, or a result, to a function.
BlockArgument addInput(func::FuncOp function, StringRef name, Type element,
                       ArrayRef<SizeExpr> shape);
void addOutput(func::FuncOp function, StringRef name, Value value,
               ArrayRef<SizeExpr> shape);

/// Gives a function the types that its block now takes and returns.
void updateType(func::FuncOp function);

} // namespace mlir::weft

#endif // WEFT_DIALECT_ENTRY_H
