//===- Products.cpp - Launches of linears, embeddings and matmuls ---------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Few rows only stream a weight, which Weft's own kernel does with the epilogue
// fused. Many go to cuBLASLt. The host chooses when the model runs.
//
//===----------------------------------------------------------------------===//

#include "Kernels.h"
#include "Packing.h"
#include "weft/Analysis/Matchers.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::cuda;
using exec::Dispatch;
using exec::Lowering;
using exec::View;

/// The most rows that count as few. For cuBLASLt a narrower weight must first
/// be widened, which pays only later.
static constexpr int64_t fewRows = 8, fewRowsOfNarrowWeights = 32;
/// A matmul of a lower depth, or of fewer products, gains nothing from
/// cuBLASLt.
static constexpr int64_t leastLibraryDepth = 8, leastLibraryWork = 1 << 16;

/// Copies unless the matrices have dense rows or columns that lie apart.
static View asLibraryOperand(Lowering &l, const View &view) {
  auto isDenseAlong = [&](int64_t axis, int64_t other) {
    return (view.sizes[axis] == 1 || view.strides[axis] == 1) &&
           (view.sizes[other] == 1 ||
            (view.strides[other] - view.sizes[axis]).isNonNegative());
  };
  int64_t last = view.getRank() - 1;
  return isDenseAlong(last, last - 1) || isDenseAlong(last - 1, last)
             ? view
             : l.copy(view);
}

static abi::MatmulArguments<Symbolic>
describeMatmul(const View &lhs, const View &rhs, const View &result) {
  abi::MatmulArguments<Symbolic> a;
  a.lhs = lhs;
  a.rhs = rhs;
  a.result = result;
  return a;
}

static void callLibrary(Lowering &l, const View &lhs, const View &rhs,
                        const View &result, const CUDAOptions &options) {
  auto a = describeMatmul(asLibraryOperand(l, lhs), rhs, result);
  a.allowsTF32 = options.allowsTF32;
  launch(l, libraryKernel, a, product(result.sizes), result.buffer);
}

static void unpack(Lowering &l, const PackedMatrix &weight,
                   std::optional<View> ids, const View &rows) {
  abi::UnpackArguments<Symbolic> a;
  weight.describe(a.weight);
  if (ids)
    a.ids = *ids;
  a.columns = weight.columns;
  a.result = rows;
  SizeExpr loads =
      divideUp(weight.depth, 8 * abi::loadBytes / weight.format.bits);
  launch(l, "weftUnpack", a, countBlocks(rows.sizes[0] * loads), rows.buffer);
}

View cuda::lowerEmbedding(Lowering &l, EmbeddingOp op,
                          const CUDAOptions &options) {
  l.checkIndices(op);
  View result = l.allocateLike(op), rows = l.asMatrix(result);
  unpack(l, *packStored(l, findSources(op), options.narrowsExactly),
         l.reshape(l.getView(op.getIds()), rows.sizes[0]), rows);
  return result;
}

View cuda::lowerMatmul(Lowering &l, MatmulOp op, const CUDAOptions &options) {
  auto asBatch = [&](const View &view) {
    ArrayRef<SizeExpr> sizes = view.sizes;
    return l.reshape(
        view, joinShapes(product(sizes.drop_back(2)), sizes.take_back(2)));
  };
  View result = l.allocateLike(op), matrices = asBatch(result);
  View lhs = asBatch(l.getView(op.getLhs())),
       rhs = asBatch(l.getView(op.getRhs()));
  SizeExpr depth = lhs.sizes[2], count = product(result.sizes);
  l.branch(
      isa<FloatType>(result.element)
          ? isLess(leastLibraryDepth - 1, depth) *
                isLess(leastLibraryWork - 1, count * depth)
          : 0,
      [&] { callLibrary(l, lhs, asLibraryOperand(l, rhs), matrices, options); },
      [&] {
        launch(l, "weftMatmul", describeMatmul(lhs, rhs, matrices),
               countBlocks(count), result.buffer);
      });
  return result;
}

//===----------------------------------------------------------------------===//
// Linears
//===----------------------------------------------------------------------===//

namespace {
/// Consecutive products of a dispatch that share their input, and whose weights
/// are packed as one.
struct Group {
  View input;
  PackedMatrix weight;
  Type type;
  int64_t count;
};

/// Some rows of a dispatch.
struct Piece {
  SmallVector<Group, 1> groups;
  /// The epilogue's other inputs, and then its result.
  SmallVector<View, 4> operands;
};
} // namespace

static SmallVector<Group, 1> findGroups(Lowering &l, ArrayRef<LinearOp> linears,
                                        const CUDAOptions &options) {
  auto viewInput = [&](LinearOp op) {
    Value narrow = getNarrowInput(op);
    return l.withDenseRows(
        l.asMatrix(l.getView(l.hasView(narrow) ? narrow : op.getInput())));
  };
  auto getInput = [](LinearOp op) {
    return std::pair(op.getInput(), getNarrowInput(op));
  };
  if (linears.size() > 1 &&
      llvm::all_equal(llvm::map_to_vector(linears, getInput))) {
    SmallVector<native::WeightSource> all;
    for (LinearOp op : linears)
      all.append(findSources(op));
    if (std::optional<PackedMatrix> joined =
            packStored(l, all, options.narrowsExactly))
      return {{viewInput(linears[0]), *joined,
               elementOf(linears[0]->getResult(0)), llvm::size(linears)}};
  }

  return llvm::map_to_vector<1>(linears, [&](LinearOp op) -> Group {
    std::optional<PackedMatrix> weight =
        packStored(l, findSources(op), options.narrowsExactly);
    if (!weight) {
      View matrix = l.getView(op.getWeight());
      weight = packComputed(l, op.getTransposed() ? matrix.transpose({1, 0})
                                                  : matrix);
    }
    weight->columns = l.getShape(op).back();
    return {viewInput(op), *weight, elementOf(op), 1};
  });
}

static void streamWeights(Lowering &l, const Dispatch &dispatch,
                          const Piece &piece) {
  const View &result = piece.operands.back();
  abi::LinearArguments<Symbolic> a;
  SmallVector<View, 4> scalars;
  for (const Group &group : piece.groups) {
    for (int64_t i : llvm::seq(group.count)) {
      auto &product = a.products[scalars.size()];
      product.input = group.input;
      product.isAligned = hasAlignedRows(group.input);
      PackedMatrix weight = group.weight;
      weight.firstColumn = weight.firstColumn + i * result.sizes[1];
      weight.describe(product.weight);
      product.type = getElement(group.type);
      scalars.push_back(View::getDense(nullptr, group.type, {}));
    }
  }
  a.productCount = scalars.size();
  for (auto [field, operand] : llvm::zip(a.operands, piece.operands)) {
    field = operand;
    scalars.push_back(operand.getAddress());
  }
  a.operandCount = piece.operands.size();
  a.rows = result.sizes[0];
  a.columns = result.sizes[1];
  a.epilogue =
      l.getLibrary().addFormula(dispatch.formula, scalars, /*isTiled=*/false);
  launch(l, "weftLinear", a,
         divideUp(result.sizes[0], abi::productRows) *
             divideUp(result.sizes[1], abi::blockWarps),
         result.buffer);
}

/// `isTaken` keeps a run of few rows from reserving room for a widened weight.
static void multiplyInLibrary(Lowering &l, const Dispatch &dispatch,
                              const Piece &piece, const SizeExpr &isTaken,
                              const CUDAOptions &options) {
  const View &result = piece.operands.back();
  bool hasEpilogue = !dispatch.formula.ops.empty();
  SmallVector<View, 4> inputs;
  for (const auto &[input, weight, type, count] : piece.groups) {
    std::optional<View> matrix = weight.viewAs(input.element);
    if (!matrix) {
      View rows =
          l.allocate(input.element, {isTaken * weight.columns, weight.depth});
      rows.sizes[0] = weight.columns;
      unpack(l, weight, std::nullopt, rows);
      matrix = rows.transpose({1, 0});
    }
    View products = hasEpilogue
                        ? l.allocate(type, {result.sizes[0], weight.columns})
                        : result;
    callLibrary(l, input, *matrix, products, options);
    for (int64_t i : llvm::seq(count))
      inputs.push_back(products.slice(1, i * result.sizes[1], result.sizes[1]));
  }
  inputs.append(piece.operands);
  if (hasEpilogue)
    l.launch(dispatch.formula, inputs);
}

View cuda::lowerLinears(Lowering &l, const Dispatch &dispatch,
                        const CUDAOptions &options) {
  Piece whole{findGroups(l, dispatch.products, options), {}};
  for (Value input :
       llvm::drop_begin(dispatch.formula.inputs, dispatch.products.size()))
    whole.operands.push_back(l.asMatrix(l.getView(input)));
  Value value = dispatch.root->getResult(0);
  View result = l.allocateLike(value);
  whole.operands.push_back(l.asMatrix(result));

  l.computeRows(
      value, whole.operands.back(),
      [&](const SizeExpr &first, const SizeExpr &count) {
        Piece piece = whole;
        int64_t limit = fewRows;
        SizeExpr hasDepth = 1;
        for (Group &group : piece.groups) {
          group.input = group.input.slice(0, first, count);
          limit = group.weight.viewAs(group.input.element)
                      ? limit
                      : fewRowsOfNarrowWeights;
          hasDepth = minOf(hasDepth, group.weight.depth);
        }
        for (View &operand : piece.operands)
          operand = operand.slice(0, first, count);
        SizeExpr isMany = isLess(limit, count) * hasDepth;
        l.branch(
            isMany,
            [&] { multiplyInLibrary(l, dispatch, piece, isMany, options); },
            [&] { streamWeights(l, dispatch, piece); });
      });
  return result;
}
