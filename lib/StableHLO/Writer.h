//===- Writer.h - Builds ops of StableHLO by name ---------------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_STABLEHLO_WRITER_H
#define WEFT_LIB_STABLEHLO_WRITER_H

#include "weft/Dialect/SizeAnalysis.h"
#include <map>

namespace mlir::weft::hlo {

/// Sizes are `tensor<i64>`, computed with the ops that StableHLO's passes fold
/// once the arguments' sizes are fixed.
class Writer {
public:
  /// `getSymbol` builds the size that a symbol stands for.
  Writer(OpBuilder &builder,
         std::function<Value(const SizeExpr::Atom &)> getSymbol)
      : builder(builder), loc(builder.getUnknownLoc()),
        getSymbol(std::move(getSymbol)) {}

  Operation *createOp(StringRef name, ValueRange operands, TypeRange types,
                      ArrayRef<NamedAttribute> attributes = {},
                      unsigned regions = 0);
  Value create(StringRef name, ValueRange operands, Type type,
               ArrayRef<NamedAttribute> attributes = {}) {
    return createOp(name, operands, type, attributes)->getResult(0);
  }
  /// The result has the type of the last operand.
  Value map(StringRef name, ValueRange operands) {
    return create(name, operands, operands.back().getType());
  }

  /// Gives `region` a block, which returns what `body` builds.
  void fill(Region &region, TypeRange arguments,
            function_ref<SmallVector<Value>(ValueRange)> body);
  /// Makes a region of two scalars. Without a `combiner` it gives the second.
  void fillCombiner(Region &region, Type element,
                    std::optional<Combiner> combiner);

  Value constant(DenseElementsAttr value);
  Value scalar(TypedAttr number);
  Value compare(StringRef direction, Value lhs, Value rhs);
  Value convert(Value input, Type type) {
    return input.getType() == type ? input : create("convert", input, type);
  }
  Value reshape(Value input, ArrayRef<SizeExpr> shape);
  /// Axis i of the input becomes axis `places[i]`.
  Value broadcast(Value input, ArrayRef<SizeExpr> shape,
                  ArrayRef<int64_t> places = {});
  Value iota(ArrayRef<SizeExpr> shape, int64_t axis);
  /// Takes `shape` from `starts` on, with one axis in steps.
  Value slice(Value input, ArrayRef<SizeExpr> starts, ArrayRef<SizeExpr> shape,
              int64_t axis = 0, int64_t step = 1);

  Value getSize(const SizeExpr &size);
  Value getSizes(ArrayRef<SizeExpr> sizes);
  void forgetSizes() {
    scope.sizes.clear();
    scope.vectors.clear();
  }
  Value getDimension(Value tensor, int64_t axis);
  Value floorDivide(Value lhs, Value positive);

  Attribute ints(ArrayRef<int64_t> numbers) {
    return builder.getDenseI64ArrayAttr(numbers);
  }
  Attribute integer(int64_t number) {
    return builder.getI64IntegerAttr(number);
  }
  /// Returns an attribute such as `#stablehlo.dot<a = [0], b = [1, 2]>`. Empty
  /// lists are left out.
  Attribute numbers(StringRef kind,
                    ArrayRef<std::pair<StringRef, ArrayRef<int64_t>>> lists,
                    std::optional<int64_t> vectorAxis = std::nullopt);
  Attribute parse(const Twine &text);

  OpBuilder &builder;
  Location loc;

private:
  struct ShapeOrder {
    bool operator()(const Shape &lhs, const Shape &rhs) const;
  };
  /// What the current block can see.
  struct Scope {
    std::map<Shape, Value, ShapeOrder> sizes, vectors;
    DenseMap<Attribute, Value> constants;
  };

  Value buildSize(const SizeExpr &size);

  std::function<Value(const SizeExpr::Atom &)> getSymbol;
  Scope scope;
};

inline RankedTensorType getTensorType(ArrayRef<SizeExpr> shape, Type element) {
  return RankedTensorType::get(getStaticShape(shape), element);
}

} // namespace mlir::weft::hlo

#endif // WEFT_LIB_STABLEHLO_WRITER_H
