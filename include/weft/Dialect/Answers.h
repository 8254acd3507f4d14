//===- Answers.h - What ops tell passes about themselves --------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// These are the types in the methods of Interfaces.td.
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_DIALECT_ANSWERS_H
#define WEFT_DIALECT_ANSWERS_H

#include "mlir/IR/OpDefinition.h"

namespace mlir::weft {

//===----------------------------------------------------------------------===//
// Factors
//===----------------------------------------------------------------------===//

/// For each operand or result of an op, an axis or `noAxis`.
using OperandAxes = SmallVector<int64_t, 4>;
inline constexpr int64_t noAxis = -1;

/// Axes that move together: each position of the results needs only that
/// position of the operands. An operand with `noAxis` serves all positions. If
/// no result has the factor, the results are sums over it.
struct Factor {
  Factor &on(unsigned operand, int64_t axis) {
    operands[operand] = axis;
    return *this;
  }
  /// Leaves out an operand that has size 1 there, and so broadcasts.
  Factor &onUnlessRepeated(OpOperand &operand, int64_t axis);
  /// Equally many consecutive positions share each of this operand's.
  Factor &onGroups(unsigned operand, int64_t axis) {
    grouped.push_back(operand);
    return on(operand, axis);
  }
  /// Adds a later result. It has as many positions as the state it replaces.
  Factor &onResult(unsigned result, int64_t axis) {
    results[result] = axis;
    return *this;
  }
  bool isSummed() const {
    return llvm::count(results, noAxis) == llvm::size(results);
  }

  OperandAxes operands, results;
  SmallVector<unsigned, 2> grouped = {};
};

/// An axis that is in no factor has positions that the op mixes.
class Factors {
public:
  explicit Factors(Operation *op) : op(op) {}

  /// Each axis but one is that of all tensor operands.
  static Factors getElementwise(Operation *op, int64_t except = noAxis);
  /// Each axis but the last is that of the first operand.
  static Factors getRows(Operation *op);
  /// The other operands index consecutive axes of the first, from `axis` on.
  static Factors getLookUp(Operation *op, int64_t axis);

  /// Adds a factor on `axis` of the first result. The next call moves it.
  Factor &add(int64_t axis);
  Factor &addSummed() { return add(noAxis); }

  ArrayRef<Factor> getAll() const { return factors; }
  /// Returns the factor on `axis` of that result, or null.
  const Factor *find(int64_t axis, unsigned result = 0) const;

private:
  Operation *op;
  SmallVector<Factor, 4> factors;
};

//===----------------------------------------------------------------------===//
// Weights and state
//===----------------------------------------------------------------------===//

struct WeightUse {
  enum Role {
    /// A matrix that the last axis of `input` is multiplied by, or a stack of
    /// those.
    Layer,
    /// The same, onto a vocabulary.
    Head,
    /// A matrix whose rows `input` picks.
    Table,
    /// Any other tensor that `input` is multiplied by.
    Filter,
  };

  Role role;
  unsigned operand;
  int64_t summedAxis;
  unsigned input = 0;
};

struct StateUse {
  unsigned operand, result;
  /// The axis along which a cache grows, or `noAxis`.
  int64_t positionAxis;
};

//===----------------------------------------------------------------------===//
// Precision
//===----------------------------------------------------------------------===//

enum class Precision {
  /// It gains from 16 bits, and sums in f32 anyway.
  Narrow,
  Wide,
  /// It is narrow if its data is.
  Follows,
};

enum class OperandRole {
  Data,
  /// Data that is updated in place, so that narrowing it would copy it.
  Cache,

  /// Sines and cosines, which take the type of the data.
  Angles,
  /// A mask, a bias or a router's share, which counts in f32 whatever its type.
  ScoreTerm,
};

/// Answers with magnitudes that tensors reach, or 0 for none that can be shown.
class ReachQuery {
public:
  virtual ~ReachQuery() = default;
  virtual double getReach(Value tensor) const = 0;
  /// `outputAxis` is the axis of the matrix `weight` that is not summed.
  virtual double getProductReach(Value input, Value weight,
                                 int64_t outputAxis) = 0;
};

//===----------------------------------------------------------------------===//
// Cost
//===----------------------------------------------------------------------===//

struct Cost {
  double operations, bytes;
};

/// Answers with typical values for dynamic sizes.
class CostQuery {
public:
  virtual ~CostQuery() = default;
  virtual double getSize(Value tensor, int64_t axis) = 0;
  virtual double getTypicalLength() = 0;
  virtual double countElements(Value tensor) = 0;
  virtual double countBytes(Value tensor) = 0;
};

//===----------------------------------------------------------------------===//
// Gradients
//===----------------------------------------------------------------------===//

/// For each operand of an op, its gradient or null.
using Gradients = SmallVector<Value>;

/// Stands for one op in the backward pass.
class GradientQuery {
public:
  virtual ~GradientQuery() = default;
  virtual bool isWanted(unsigned operand) const = 0;
  /// Calls `derive` for each operand whose gradient is wanted.
  virtual Gradients byOperand(function_ref<Value(unsigned)> derive) = 0;
  /// Differentiates what `build` computes from `inputs`, which take the places
  /// of the op's operands.
  virtual FailureOr<Gradients>
  through(ValueRange inputs, Value gradient,
          function_ref<Value(ValueRange)> build) = 0;
  virtual FailureOr<Gradients> throughDecomposition() = 0;
  /// Reports that the op has no derivative.
  virtual LogicalResult refuse() = 0;
};

/// The trait by which a composite op says that an interface does not apply to
/// it, or that the default suits it.
template <typename Interface>
struct OptsOutOf {
  template <typename ConcreteOp>
  class Impl : public OpTrait::TraitBase<ConcreteOp, Impl> {};
};

} // namespace mlir::weft

#endif // WEFT_DIALECT_ANSWERS_H
