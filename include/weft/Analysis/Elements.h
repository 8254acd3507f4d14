//===- Elements.h - Where a tensor's elements come from ---------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Following one element, at a position made of variables, shows what a graph
// computes however its tensors are reshaped, transposed, cut and joined.
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_ANALYSIS_ELEMENTS_H
#define WEFT_ANALYSIS_ELEMENTS_H

#include "weft/Dialect/Evaluator.h"

namespace mlir::weft {

struct Element {
  template <typename OpType>
  OpType getOp() const {
    return tensor.getDefiningOp<OpType>();
  }
  bool operator==(const Element &other) const {
    return tensor == other.tensor && position == other.position;
  }

  Value tensor;
  Shape position;
};

/// How to cut out of `tensor` one that has an axis for each of some variables.
struct Selection {
  struct Axis {
    SizeExpr size, start;
    int64_t step;
    /// Which of the variables runs along it, if any.
    std::optional<size_t> variable;
  };

  Value build(TensorBuilder &b) const;

  Value tensor;
  /// The tensor's axes, some split into several.
  SmallVector<Axis> axes;
  Shape counts;
};

/// The IR must not be rewritten while it is in use.
class ElementTracer {
public:
  explicit ElementTracer(TensorBuilder &b)
      : b(b), evaluator(b, /*limit=*/4096) {}

  /// Returns a number below `count`, and the same for the same arguments.
  SizeExpr getVariable(const Twine &name, const SizeExpr &count);
  /// Returns the element at a variable for each axis.
  Element pickAny(Value tensor, const Twine &name);

  /// Goes back through casts, and through ops that only move elements.
  Element trace(Element element);
  /// Traces an operand of the elementwise op that gives `element`.
  Element traceOperand(const Element &element, unsigned operand);
  /// Returns an integer's value, if positions and sizes decide it.
  std::optional<SizeExpr> evaluate(const Element &element);

  /// Returns how many elements precede `position` in a tensor of that shape.
  static SizeExpr getOffset(ArrayRef<SizeExpr> shape,
                            ArrayRef<SizeExpr> position);
  SizeExpr getOffset(const Element &element) {
    return getOffset(b.shape(element.tensor), element.position);
  }
  /// Returns true if `element` is at `offset` in a tensor of `count` elements.
  bool isAt(const Element &element, const SizeExpr &offset,
            const SizeExpr &count) {
    return getOffset(element) == offset &&
           b.areEqual(product(b.shape(element.tensor)), count);
  }
  /// Returns the quotient and the remainder, if the variables' ranges show
  /// them.
  std::optional<std::pair<SizeExpr, SizeExpr>> divide(const SizeExpr &number,
                                                      const SizeExpr &divisor);

  /// Finds the tensor that has `element` at the position `variables`.
  std::optional<Selection> select(const Element &element,
                                  ArrayRef<SizeExpr> variables);
  /// Returns how many values a variable takes, or nothing for anything else.
  std::optional<SizeExpr> getCount(const SizeExpr &variable) const;

  /// Gives the values that `evaluate` cannot work out.
  std::function<std::optional<SizeExpr>(const Element &)> resolve;

private:
  bool isBelow(const SizeExpr &number, const SizeExpr &limit) const;
  std::optional<Element> step(const Element &element);
  std::optional<Element> stepThrough(ReshapeOp op, const Shape &position);
  std::optional<Element> stepThrough(ConcatOp op, Shape position);
  std::optional<Element> stepThrough(GatherOp op, ArrayRef<SizeExpr> position);
  std::optional<Element> stepThrough(ScatterOp op, Shape position);
  std::optional<SizeExpr> evaluateArithmetic(const Element &element);
  bool addAxes(Selection &selection, ArrayRef<SizeExpr> variables,
               const SizeExpr &size, const SizeExpr &position);

  TensorBuilder &b;
  Evaluator evaluator;
  struct Variable {
    std::string name;
    SizeExpr count;
  };
  std::vector<Variable> known;
  int depth = 0;
};

} // namespace mlir::weft

#endif // WEFT_ANALYSIS_ELEMENTS_H
