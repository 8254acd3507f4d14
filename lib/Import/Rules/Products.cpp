//===- Products.cpp - MatMul, Gemm and Einsum -----------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../GraphImporter.h"

using namespace mlir;
using namespace mlir::weft;

Value weft::multiply(Node &node, Value lhs, Value rhs) {
  TensorBuilder &b = node.b;
  if (!node.require(rankOf(lhs) > 0 && rankOf(rhs) > 0,
                    "it cannot multiply by a scalar"))
    return lhs;
  bool isRow = rankOf(lhs) == 1, isColumn = rankOf(rhs) == 1;
  SmallVector<Value> aligned = node.importer.getBroadcaster().align(
      {isRow ? b.unsqueeze(lhs, 0) : lhs, isColumn ? b.unsqueeze(rhs, 1) : rhs},
      /*spared=*/2);
  Value result = b.matmul(aligned[0], aligned[1]);
  if (isRow)
    result = b.squeeze(result, rankOf(result) - 2);
  return isColumn ? b.squeeze(result, rankOf(result) - 1) : result;
}

static LogicalResult importGemm(Node &node) {
  TensorBuilder &b = node.b;
  double alpha = node.getFloat("alpha", 1), beta = node.getFloat("beta", 1);
  // A linear adds its bias in f32 by itself.
  Value term = beta == 0 ? Value() : node.input(2);
  bool isLinear =
      term && beta == 1 && !isa<BlockArgument>(node.input(1)) &&
      (rankOf(term) == 1 || (rankOf(term) == 2 && b.size(term, 0) == 1));
  if (alpha != 1 || (term && !isLinear))
    node.widenInputs();
  Value lhs = node.input(0), rhs = node.input(1);
  // ONNX Runtime takes a vector, such as a squeezed batch of 1, for one row.
  if (rankOf(lhs) == 1 && node.opset < 29)
    lhs = b.unsqueeze(lhs, 0);
  int64_t rank = rankOf(lhs);
  if ((rank != 2 && node.opset < 29) || rankOf(rhs) != 2)
    return node.fail("it needs two matrices");
  lhs = node.getInt("transA", 0) && rank > 1
            ? b.swapAxes(lhs, rank - 2, rank - 1)
            : lhs;
  rhs = node.getInt("transB", 0) ? b.swapAxes(rhs, 0, 1) : rhs;
  node.require(isa<FloatType>(elementOf(lhs)) ||
                   (alpha == std::floor(alpha) && beta == std::floor(beta)),
               "integers need a whole alpha and beta");
  Value result = b.scale(multiply(node, lhs, rhs), alpha);
  if (term)
    result = node.map(ScalarKind::Add, {result, b.scale(node.input(2), beta)});
  return node.give(node.narrow(result));
}

namespace {
/// A tensor with a letter for each axis. The axes of an ellipsis get control
/// characters, counted from its end.
struct Lettered {
  Value tensor;
  std::string letters;

  bool has(char letter) const { return llvm::is_contained(letters, letter); }
};
} // namespace

static std::string getEllipsisLetters(size_t count) {
  std::string letters;
  for (size_t i = count; i > 0; --i)
    letters += static_cast<char>(i);
  return letters;
}

static Value arrange(TensorBuilder &b, const Lettered &operand,
                     StringRef order) {
  return b.transpose(operand.tensor,
                     llvm::map_to_vector(order, [&](char letter) -> int64_t {
                       return operand.letters.find(letter);
                     }));
}

/// Takes diagonals, and sums over the letters that `needed` lacks.
static void simplifyOperand(TensorBuilder &b, Lettered &operand,
                            StringRef needed) {
  std::string &letters = operand.letters;
  for (size_t axis = letters.size(); axis-- > 0;) {
    size_t first = letters.find(letters[axis]);
    if (first != axis) {
      b.assumeEqual(b.size(operand.tensor, first),
                    b.size(operand.tensor, axis));
      Value diagonal = b.iota(b.size(operand.tensor, axis));
      operand.tensor = b.gather(b.moveAxis(operand.tensor, axis, first + 1),
                                {diagonal, diagonal}, first);
    } else if (!needed.contains(letters[axis])) {
      operand.tensor =
          b.squeeze(b.reduce(Combiner::Add, operand.tensor, axis), axis);
    } else {
      continue;
    }
    letters.erase(axis, 1);
  }
}

static Lettered contract(Node &node, Lettered lhs, Lettered rhs,
                         StringRef needed) {
  TensorBuilder &b = node.b;
  simplifyOperand(b, lhs, (needed + rhs.letters).str());
  simplifyOperand(b, rhs, (needed + lhs.letters).str());
  // The operand whose own axes come first in the result gives the rows.
  for (char letter : needed) {
    if (lhs.has(letter) == rhs.has(letter))
      continue;
    if (rhs.has(letter))
      std::swap(lhs, rhs);
    break;
  }
  std::string batch, rows, summed, columns;
  for (char letter : lhs.letters)
    (!rhs.has(letter)          ? rows
     : needed.contains(letter) ? batch
                               : summed) += letter;
  for (char letter : rhs.letters)
    if (!lhs.has(letter))
      columns += letter;
  // The summed axes become one, which would hide that their sizes differ.
  for (char letter : summed) {
    Shape left = b.shape(lhs.tensor), right = b.shape(rhs.tensor);
    SizeExpr &first = left[lhs.letters.find(letter)],
             &second = right[rhs.letters.find(letter)];
    if (first == 1)
      first = second;
    else if (second == 1)
      second = first;
    b.assumeEqual(first, second);
    lhs.tensor = b.broadcast(lhs.tensor, left);
    rhs.tensor = b.broadcast(rhs.tensor, right);
  }

  auto sizesOf = [&](const Lettered &operand, StringRef letters) {
    return llvm::map_to_vector<4>(letters, [&](char letter) {
      return b.size(operand.tensor, operand.letters.find(letter));
    });
  };

  Shape rowSizes = sizesOf(lhs, rows), columnSizes = sizesOf(rhs, columns);
  Value left =
      b.reshape(arrange(b, lhs, batch + rows + summed),
                joinShapes(sizesOf(lhs, batch),
                           {product(rowSizes), product(sizesOf(lhs, summed))}));
  Value right =
      b.reshape(arrange(b, rhs, batch + summed + columns),
                joinShapes(sizesOf(rhs, batch), {product(sizesOf(rhs, summed)),
                                                 product(columnSizes)}));
  Value result = multiply(node, left, right);
  Shape batchSizes = b.shape(result);
  batchSizes.pop_back_n(2);
  return {b.reshape(result, joinShapes(batchSizes, rowSizes, columnSizes)),
          batch + rows + columns};
}

static LogicalResult importEinsum(Node &node) {
  std::string equation = node.getString("equation", "").str();
  llvm::erase(equation, ' ');
  auto [inputText, outputText] = StringRef(equation).split("->");
  SmallVector<StringRef> terms;
  inputText.split(terms, ',');
  auto reject = [&] {
    return node.fail("the equation '" + equation + "' does not fit its inputs");
  };
  if (terms.size() != node.getInputs().size())
    return reject();

  SmallVector<Lettered> operands;
  std::string mentioned;
  size_t ellipsisRank = 0;
  for (auto [term, input] : llvm::zip_equal(terms, node.getInputs())) {
    auto [front, back] = term.split("...");
    std::string named = (front + back).str();
    int64_t rest = input ? rankOf(input) - named.size() : -1;
    if (!llvm::all_of(named, llvm::isAlpha) || rest < 0 ||
        (rest > 0 && !term.contains("...")))
      return reject();
    operands.push_back(
        {input, (front + getEllipsisLetters(rest) + back).str()});
    ellipsisRank = std::max<size_t>(ellipsisRank, rest);
    mentioned += named;
  }

  std::string output = getEllipsisLetters(ellipsisRank);
  if (!StringRef(equation).contains("->")) {
    llvm::sort(mentioned);
    llvm::copy_if(mentioned, std::back_inserter(output), [&](char letter) {
      return llvm::count(mentioned, letter) == 1;
    });
  } else {
    auto [front, back] = outputText.split("...");
    std::string named = (front + back).str();
    for (char letter : named)
      if (!llvm::is_contained(mentioned, letter) ||
          llvm::count(named, letter) > 1)
        return reject();
    output = (front + (outputText.contains("...") ? output : "") + back).str();
  }

  // One product sums in f32 by itself.
  bool sumsTwice = operands.size() > 2;
  for (char letter : mentioned)
    sumsTwice |= !llvm::is_contained(output, letter) &&
                 llvm::count_if(operands, [&](const Lettered &operand) {
                   return operand.has(letter);
                 }) == 1;
  if (sumsTwice)
    node.widenInputs();
  for (auto [operand, input] : llvm::zip_equal(operands, node.getInputs()))
    operand.tensor = input;

  Lettered result = operands.front();
  for (size_t i = 1; i < operands.size(); ++i) {
    std::string needed = output;
    for (const Lettered &later : llvm::drop_begin(operands, i + 1))
      needed += later.letters;
    result = contract(node, result, operands[i], needed);
  }
  simplifyOperand(node.b, result, output);
  return node.give(node.narrow(arrange(node.b, result, output)));
}

void weft::addProductRules(ImportRules &rules) {
  rules["Einsum"] = {1, 0, importEinsum};
  rules["Gemm"] = {2, 1, importGemm};
  rules["MatMul"] = {2, 1, [](Node &node) {
                       return node.give(
                           multiply(node, node.input(0), node.input(1)));
                     }};
}
