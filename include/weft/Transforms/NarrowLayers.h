//===- NarrowLayers.h - Giving layers quantised weights ---------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_TRANSFORMS_NARROWLAYERS_H
#define WEFT_TRANSFORMS_NARROWLAYERS_H

#include "weft/Transforms/GraphRewriter.h"
#include "weft/Transforms/Quantizer.h"
#include <map>

namespace mlir::weft {

/// An op, as the reader of one of its weights.
struct WeightReader {
  Operation *op;
  WeightUse use;
  /// Which of the parts that a stack is joined from.
  unsigned part = 0;

  OpOperand &getWeight() const { return op->getOpOperand(use.operand); }
  Value getInput() const { return op->getOperand(use.input); }
  bool is(WeightUse::Role role) const { return use.role == role; }
};

/// A matrix, and the layers that read it.
struct Candidate {
  StoredMatrix matrix;
  SmallVector<WeightReader> layers;

  std::string getName() const;
  Location getLoc() const { return layers.back().op->getLoc(); }
  /// Returns false if it is also a head or a table.
  bool isOfLayers() const {
    return llvm::all_of(layers, [](const WeightReader &layer) {
      return layer.is(WeightUse::Layer);
    });
  }
};

struct Candidates {
  SmallVector<Candidate> wide;
  /// Products whose weights are quantised already, and whose inputs may be.
  SmallVector<WeightReader> narrow;
  /// Counts all readers of such weights.
  size_t narrowCount;
};

/// If it `explains`, remarks say why other weights stay as they are.
Candidates findCandidates(func::FuncOp function, bool explains);

/// What is stored of a matrix.
struct NarrowMatrix {
  ElementsAttr values, scales;
  Scheme scheme;
  int64_t bits, block, bytes;
  double error, energy;
};

/// Moves `weight` out of memory, into a mapped file.
FailureOr<NarrowMatrix> storeMatrix(const Candidate &candidate, Scheme scheme,
                                    const QuantizedWeight &weight);

/// By the number of the part.
using NarrowParts = DenseMap<unsigned, NarrowMatrix>;
using InputRounder = function_ref<Value(TensorBuilder &, const WeightReader &)>;

/// Makes the layer compute in f32, with the `stored` parts in its weight.
void computeInF32(GraphRewriter &rewriter, const WeightReader &layer,
                  const NarrowParts &stored, InputRounder roundInput = nullptr);

/// The matrices that take the places of a function's weights.
class Conversions {
public:
  void add(const Candidate &candidate, const NarrowMatrix &stored);
  bool isEmpty() const { return converted.empty(); }
  void apply(GraphRewriter &rewriter, InputRounder roundInput = nullptr) const;
  /// Notes the size and the error of each scheme's matrices.
  void summarize(Location loc, StringRef prefix = "") const;

private:
  struct Totals {
    std::string describe() const;
    int64_t matrices = 0, before = 0, after = 0;
    double error = 0, energy = 0;
  };

  DenseMap<OpOperand *, NarrowParts> converted;
  std::map<Scheme, Totals> totals;
};

} // namespace mlir::weft

#endif // WEFT_TRANSFORMS_NARROWLAYERS_H
