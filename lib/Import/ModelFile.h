//===- ModelFile.h - An ONNX model whose weights stay on disk -------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_IMPORT_MODELFILE_H
#define WEFT_LIB_IMPORT_MODELFILE_H

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/BuiltinTypes.h"
#include "onnx/onnx_pb.h"
#include "weft/Import/Import.h"
#include "llvm/ADT/StringSet.h"

namespace mlir::weft {

class ModelFile {
public:
  static Expected<std::unique_ptr<ModelFile>> open(StringRef path,
                                                   MappedFile contents);

  const onnx::ModelProto &getModel() const { return model; }
  auto getDataFiles() const { return dataPaths.keys(); }

  /// Returns a dense attribute for a small tensor, and for a large one a
  /// resource of the given name. One of packed elements is a vector of bytes.
  Expected<ElementsAttr> readTensor(const onnx::TensorProto &tensor,
                                    StringRef name, MLIRContext *context);

  /// Moves the elements of `tensor` into it, if they lie in a file.
  Error inlineData(onnx::TensorProto &tensor);

private:
  struct Bytes {
    StringRef data;
    MappedFile owner;
  };
  Expected<Bytes> findBytes(const onnx::TensorProto &tensor, uint64_t size);
  Expected<MappedFile> openDataFile(StringRef location);

  std::string path;
  MappedFile file;
  onnx::ModelProto model;
  llvm::StringMap<MappedFile> dataFiles;
  /// These are as the model names them, perhaps through links.
  llvm::StringSet<> dataPaths;
  llvm::StringMap<DenseResourceElementsAttr> weights;
};

Expected<Type> convertElementType(int code, MLIRContext *context);

/// Each level of branches takes three levels of messages.
inline constexpr int deepestMessages = 256;

/// The external-data key under which `liftRawData` notes an offset in the
/// model's own file.
inline constexpr llvm::StringLiteral ownOffsetKey = "weft.offset";

/// Returns a serialised model in which each large `raw_data` has become a
/// reference into `contents`, so that Protobuf's parser copies no weight.
Expected<std::string> liftRawData(StringRef contents);

} // namespace mlir::weft

#endif // WEFT_LIB_IMPORT_MODELFILE_H
