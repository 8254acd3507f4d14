//===- Import.h - ONNX to the weft dialect --------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_IMPORT_IMPORT_H
#define WEFT_IMPORT_IMPORT_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "weft/Support/Files.h"
#include "weft/Support/Mappings.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/ADT/StringSet.h"

namespace onnx {
class NodeProto;
class GraphProto;
class TensorProto;
} // namespace onnx

namespace mlir::weft {

/// The doc string of an If that ONNX output puts around an operator for the
/// sake of runtimes. The import takes its else branch.
inline constexpr llvm::StringLiteral emptinessGuardNote =
    "The else branch holds for all sizes, but runtimes refuse empty ones.";

/// Marks the assumptions that hold by construction, and so need no check.
inline constexpr llvm::StringLiteral provedMessage = "proved";
/// In the payload of a `weft.opaque`, each entry of metadata with this key
/// names a tensor that its graphs read. Those are the op's last operands.
inline constexpr llvm::StringLiteral capturedNameKey = "weft.captured";

/// Marks the `weft.opaque` of a node that Weft knows, and may convert.
inline constexpr llvm::StringLiteral keptAttrName = "kept";

inline constexpr int64_t oldestOnnxOpset = 7, newestOnnxOpset = 29;
/// No op of Weft's raises the opset of ONNX output beyond this.
inline constexpr int64_t newestWrittenOpset = 26;

class ModelFile;

/// What becomes of an initializer that is also an input.
enum class Defaults {
  /// An optional input, unless the file lists all its weights so.
  Auto,
  Inputs,
  Weights,
};

struct ImportOptions {
  /// The model's bytes, if they are not to be read from its path. External data
  /// is still found beside that path.
  MappedFile contents;
  /// Sizes for the axes of inputs that carry these labels.
  llvm::StringMap<int64_t> fixedSizes;

  Defaults defaults = Defaults::Auto;
  /// An If that gives an output different ranks is passed through. Otherwise
  /// one of its branches is assumed.
  bool letsRanksVary = false;
  /// Called with the name of each such output.
  std::function<void(StringRef)> onVaryingRank;
  /// Called for each tensor of the main graph, with its ONNX name.
  std::function<void(StringRef, Value)> onTensor;
  /// Called on the finished function, before dead tensors are removed.
  std::function<LogicalResult(func::FuncOp)> onGraph;
  /// Called with the path of each external data file.
  std::function<void(StringRef)> onDataFile;

  /// Called with the name of each node that would not come out of its expansion
  /// as one operator, and that could be written at `opset` as it is.
  std::function<void(StringRef, const onnx::NodeProto &)> onKeepableNode;
  /// The opset that is asked for, and the limit of one that is not.
  std::optional<int64_t> opset, newestOpset;
  /// Those of them that become a `weft.opaque` of the sizes that are known.
  llvm::StringSet<> keptNodes;
  /// Every node becomes one, of no known type, and nothing is assumed. The
  /// import fails if a node could not be written as it is.
  bool keepsAllNodes = false;
};

/// Imports a binary model, or a textual one if `path` ends in `.onnxtxt`, as a
/// module with the one function `main`. Large tensors stay mapped. Failures are
/// reported as diagnostics of `context`.
OwningOpRef<ModuleOp> importOnnx(StringRef path, MLIRContext &context,
                                 const ImportOptions &options = {});

/// Imports one file several times. A context has one weight of each name, so
/// the modules share theirs.
class OnnxImporter {
public:
  OnnxImporter(StringRef path, MLIRContext &context);
  ~OnnxImporter();
  OwningOpRef<ModuleOp> run(const ImportOptions &options);

private:
  std::string path;
  MLIRContext &context;
  std::unique_ptr<ModelFile> file;
};

/// Returns the opset that last changed a standard operator, up to `opset`, or 0
/// if it has no such operator.
int64_t getDefiningOpset(StringRef name, int64_t opset);

/// Returns true if `node` means at the opset `to` what it does at `from`.
bool keepsMeaning(const onnx::NodeProto &node, int64_t from, int64_t to);

/// Gives `node` the attributes with which it does. Those that have become
/// inputs are added to `graph`. Returns false if it takes more than that.
bool convertNode(onnx::NodeProto &node, int64_t from, int64_t to,
                 onnx::GraphProto &graph);
bool canConvertNode(onnx::NodeProto node, int64_t from, int64_t to);

/// Returns the row-major bytes of a tensor that holds its own data.
Expected<std::string> readOnnxTensor(const onnx::TensorProto &tensor);

} // namespace mlir::weft

#endif // WEFT_IMPORT_IMPORT_H
