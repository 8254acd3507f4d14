//===- SizeExpr.h - Symbolic sizes ----------------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_DIALECT_SIZEEXPR_H
#define WEFT_DIALECT_SIZEEXPR_H

#include "mlir/IR/Value.h"

#include <memory>
#include <optional>
#include <vector>

namespace mlir::weft {

/// An integer polynomial over atoms, kept in a canonical form: expressions that
/// compare equal have equal values.
class SizeExpr {
public:
  struct Atom;
  using AtomRef = std::shared_ptr<const Atom>;
  /// A coefficient times sorted factors.
  struct Term {
    int64_t coefficient;
    SmallVector<AtomRef, 2> factors;
  };

  SizeExpr(int64_t constant = 0) : constant(constant) {}
  explicit SizeExpr(AtomRef atom);

  /// Returns the size of `value` on `axis` as an unknown, or `value` itself if
  /// it is an index and `axis` is empty. `id` is the symbol's identity.
  static SizeExpr getSymbol(unsigned id, Value value,
                            std::optional<int64_t> axis);

  std::optional<int64_t> getConstant() const {
    return terms ? std::nullopt : std::optional(constant);
  }
  int64_t getConstantTerm() const { return constant; }
  ArrayRef<Term> getTerms() const {
    return terms ? ArrayRef(*terms) : ArrayRef<Term>();
  }
  /// Returns the atom if the expression is nothing else.
  AtomRef getAtom() const;
  bool isSymbol() const;

  /// Returns how many atoms it takes to write the expression out.
  int64_t getLength() const;
  /// No model's structure rests on a formula that is longer than this.
  static constexpr int64_t longLength = 64;
  bool isLong() const { return getLength() > longLength; }

  /// Returns true if this can be proved; false means unknown.
  bool isNonNegative() const;

  /// Returns true if `predicate` holds for some atom, at any depth.
  bool anyAtom(function_ref<bool(const Atom &)> predicate) const;
  bool contains(const Atom &atom) const;

  /// Replaces atoms, innermost first, wherever `replace` gives a value.
  SizeExpr
  substitute(function_ref<std::optional<SizeExpr>(const Atom &)> replace) const;

  /// Prints symbols as `input.shape[axis]`.
  std::string str() const;

  /// A total order with no arithmetic meaning.
  static int compare(const SizeExpr &lhs, const SizeExpr &rhs);

  friend SizeExpr operator+(const SizeExpr &lhs, const SizeExpr &rhs);
  friend SizeExpr operator*(const SizeExpr &lhs, const SizeExpr &rhs);
  friend std::optional<SizeExpr> divideExactly(const SizeExpr &lhs,
                                               const SizeExpr &rhs);
  friend SizeExpr floorDiv(const SizeExpr &lhs, const SizeExpr &rhs);

private:
  static SizeExpr fromTerm(Term term);
  Term getLeadingTerm() const;

  int64_t constant = 0;
  /// Null if there are none. Most copies of an expression are never changed.
  std::shared_ptr<const SmallVector<Term, 1>> terms;
};

struct SizeExpr::Atom {
  enum Kind { Symbol, FloorDiv, Min, Max };
  Kind kind;

  SizeExpr lhs = 0, rhs = 0;

  unsigned id = 0;
  Value value = nullptr;
  std::optional<int64_t> axis = std::nullopt;
  int64_t length = 1;

  /// Returns true for a symbol that is not known when the function starts.
  bool isDataDependent() const;
  bool operator==(const Atom &other) const;
};

SizeExpr operator+(const SizeExpr &lhs, const SizeExpr &rhs);
SizeExpr operator*(const SizeExpr &lhs, const SizeExpr &rhs);
inline SizeExpr operator-(const SizeExpr &value) { return value * -1; }
inline SizeExpr operator-(const SizeExpr &lhs, const SizeExpr &rhs) {
  return lhs + -rhs;
}
inline bool operator==(const SizeExpr &lhs, const SizeExpr &rhs) {
  return SizeExpr::compare(lhs, rhs) == 0;
}
inline bool operator!=(const SizeExpr &lhs, const SizeExpr &rhs) {
  return !(lhs == rhs);
}

/// Returns the quotient if `rhs` divides `lhs` as a polynomial.
std::optional<SizeExpr> divideExactly(const SizeExpr &lhs, const SizeExpr &rhs);
/// Rounds down. A divisor below 1 counts as 1, so that no size can trap.
SizeExpr floorDiv(const SizeExpr &lhs, const SizeExpr &rhs);
SizeExpr minOf(const SizeExpr &lhs, const SizeExpr &rhs);
SizeExpr maxOf(const SizeExpr &lhs, const SizeExpr &rhs);
/// Returns 1 where `lhs < rhs` and 0 elsewhere.
SizeExpr isLess(const SizeExpr &lhs, const SizeExpr &rhs);
/// Returns 1 where `lhs == rhs` and 0 elsewhere.
SizeExpr isEqual(const SizeExpr &lhs, const SizeExpr &rhs);
/// Chooses by a `condition` that is 0 or 1.
SizeExpr choose(const SizeExpr &condition, const SizeExpr &ifTrue,
                const SizeExpr &ifFalse);

/// Returns how many sliding windows fit into `length` positions.
SizeExpr countWindows(const SizeExpr &length, int64_t taps, int64_t stride,
                      int64_t dilation);

bool isDataDependent(const SizeExpr &size);

using Shape = SmallVector<SizeExpr, 4>;

SizeExpr sum(ArrayRef<SizeExpr> sizes);
SizeExpr product(ArrayRef<SizeExpr> sizes);
/// Returns the sizes as a tensor type spells them.
SmallVector<int64_t> getStaticShape(ArrayRef<SizeExpr> shape);
/// Joins lists of sizes into one shape.
Shape joinShapes(ArrayRef<SizeExpr> front, ArrayRef<SizeExpr> middle,
                 ArrayRef<SizeExpr> back = {});

} // namespace mlir::weft

#endif // WEFT_DIALECT_SIZEEXPR_H
