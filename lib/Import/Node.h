//===- Node.h - An ONNX node, as an import rule sees it -------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_IMPORT_NODE_H
#define WEFT_LIB_IMPORT_NODE_H

#include "onnx/onnx_pb.h"
#include "weft/Dialect/Evaluator.h"
#include "llvm/ADT/StringMap.h"

namespace mlir::weft {

class GraphImporter;

/// Accessors that meet something malformed report it and return a harmless
/// value, so a rule reads all it needs and then asks `hasFailed` once.
///
/// An attribute that the rule never asks for fails the import, as it may change
/// the operator's meaning.
class Node {
public:
  Node(GraphImporter &importer, const onnx::NodeProto &proto, int64_t opset,
       SmallVector<Value> inputs,
       SmallVector<std::pair<StringRef, const onnx::AttributeProto *>> attrs);

  GraphImporter &importer;
  const onnx::NodeProto &proto;
  TensorBuilder &b;
  const int64_t opset;
  /// Whether nothing but casts to f32 read its first output, which may then be
  /// given in that type.
  bool isOnlyCastToFloat = false;
  /// Whether that holds too, after something has been added to it.
  bool endsAsFloat = false;
  /// Whether only arithmetic that broadcasts reads that output.
  bool isOnlyBroadcast = false;

  /// Returns null for an absent input.
  Value input(unsigned index) const {
    return index < inputs.size() ? inputs[index] : nullptr;
  }
  ArrayRef<Value> getInputs() const { return inputs; }
  void setInputs(ArrayRef<Value> values) { inputs = llvm::to_vector(values); }
  bool wantsOutput(int index) const {
    return index < proto.output_size() && !proto.output(index).empty();
  }
  /// Turns the inputs of 16-bit floats into f32, so that no step of the
  /// operator overflows or rounds.
  void widenInputs();
  /// Gives an f32 result the type that those inputs had.
  Value narrow(Value result);

  /// Sets the outputs. One that is not wanted may be null.
  LogicalResult give(ArrayRef<Value> values);
  ArrayRef<Value> getOutputs() const { return outputs; }

  LogicalResult fail(const Twine &cause);
  bool hasFailed() const { return failed || b.hasFailed(); }
  /// Fails with `cause` unless `condition` holds, and returns the condition.
  bool require(bool condition, const Twine &cause);

  const onnx::AttributeProto *findAttribute(StringRef name);
  auto getAttributes() const { return ArrayRef(attributes); }
  /// Returns the node with the values of the attributes that refer to a
  /// caller's.
  onnx::NodeProto resolveAttributes() const;
  /// Marks attributes that do not change the result.
  void ignore(ArrayRef<StringRef> names);
  void checkAllAttributesRead();
  int64_t getInt(StringRef name, int64_t fallback);
  double getFloat(StringRef name, double fallback);
  StringRef getString(StringRef name, StringRef fallback);
  SmallVector<int64_t> getInts(StringRef name, ArrayRef<int64_t> fallback = {});
  Type getElementType(StringRef name, Type fallback);
  Value getTensor(const onnx::TensorProto &tensor);

  /// Makes a negative axis count from the end.
  int64_t wrapAxis(int64_t axis, int64_t rank);
  SmallVector<int64_t> wrapAxes(ArrayRef<int64_t> axes, int64_t rank);
  /// Returns the attribute `axis`, as an axis of the first input.
  int64_t getAxis(int64_t fallback);

  /// Returns null if `tensor` depends on data.
  const KnownTensor *evaluate(Value tensor);
  /// Returns the elements of an integer tensor of static shape. Those that
  /// depend on data become new symbols.
  Shape toSizes(Value tensor);
  /// Returns what newer opsets give as input `index` and older ones as `name`.
  std::optional<Shape> getSizes(unsigned index, StringRef name);
  /// Does the same for a list that must be constant.
  std::optional<SmallVector<int64_t>> getConstants(unsigned index,
                                                   StringRef name);
  /// Returns a tensor of one element with rank 0.
  Value toScalar(Value tensor);
  Value toIndices(Value tensor);

  /// Applies `kind` with ONNX's broadcasting.
  Value map(ScalarKind kind, ArrayRef<Value> operands);

private:
  const onnx::AttributeProto *
  findAttribute(StringRef name, onnx::AttributeProto::AttributeType type);

  SmallVector<Value> inputs, outputs;
  Type narrowType;
  SmallVector<std::pair<StringRef, const onnx::AttributeProto *>> attributes;
  SmallVector<StringRef> readAttributes;
  bool failed = false;
};

/// No axis is this long, and no position wraps when this is added to it.
inline constexpr int64_t farthestOffset = int64_t(1) << 50;

struct ImportRule {
  /// How many inputs must be present.
  unsigned inputs;
  /// The lowest rank of the first of them.
  int64_t rank;
  std::function<LogicalResult(Node &)> build;
  /// If this is set and says no, the node is passed through instead.
  bool (*applies)(const Node &) = nullptr;
  /// Its inputs may be sequences, which have no type.
  bool takesSequences = false;
};

/// Outside ONNX's own domain a key is "DOMAIN.OPERATOR".
using ImportRules = llvm::StringMap<ImportRule>;

/// Returns the key of one of ONNX Runtime's operators.
inline std::string getContribName(StringRef name) {
  return ("com.microsoft." + name).str();
}

void addAttentionRules(ImportRules &rules);
void addAttentionContribRules(ImportRules &rules);
void addConvolutionRules(ImportRules &rules);
void addElementwiseRules(ImportRules &rules);
void addExpertContribRules(ImportRules &rules);
void addFusedContribRules(ImportRules &rules);
void addGeneratorRules(ImportRules &rules);
void addGridSampleRules(ImportRules &rules);
void addIndexingRules(ImportRules &rules);
void addLayerContribRules(ImportRules &rules);
void addLayoutRules(ImportRules &rules);
void addLinearAttentionRules(ImportRules &rules);
void addNormRules(ImportRules &rules);
void addProductRules(ImportRules &rules);
void addQuantizationRules(ImportRules &rules);
void addQuantizedContribRules(ImportRules &rules);
void addRandomRules(ImportRules &rules);
void addRecurrentRules(ImportRules &rules);
void addReductionRules(ImportRules &rules);
void addResizeRules(ImportRules &rules);
void addSequenceRules(ImportRules &rules);
void addSignalRules(ImportRules &rules);
void addTranscendentalRules(ImportRules &rules);

/// ONNX's MatMul.
Value multiply(Node &node, Value lhs, Value rhs);
/// ONNX's Conv, with the node's attributes. The bias may be null.
Value convolve(Node &node, Value x, Value filter, Value bias);

/// Applies the activation that ONNX names so, in any case of letters. `next`
/// gives its alpha (0) or its beta (1), or else the default.
Value applyNamedActivation(
    Node &node, StringRef name, Value x,
    function_ref<double(unsigned index, double fallback)> next);
/// Imports `node` by the rule of the operator `name`, on other inputs.
FailureOr<SmallVector<Value>> importAs(Node &node, StringRef name,
                                       ArrayRef<Value> inputs);
/// Returns log(1 + x) for a finite x above -1, with all its digits near 0.
Value buildLog1p(TensorBuilder &b, Value x);

/// Keys' kernel, for a distance of up to 1 or from 1 to 2.
Value weighCubic(TensorBuilder &b, Value distance, double a, bool isNear);
/// Returns the mean that a norm over the axes from `axis` on subtracts, and
/// what it then multiplies by.
std::pair<Value, Value> getNormStatistics(TensorBuilder &b, NormKind kind,
                                          Value x, int64_t axis,
                                          double epsilon);

/// Surrounds `input` along `axis` with copies of the scalar `fill`. Negative
/// amounts crop.
Value padWith(TensorBuilder &b, Value input, int64_t axis, SizeExpr before,
              SizeExpr after, Value fill);

} // namespace mlir::weft

#endif // WEFT_LIB_IMPORT_NODE_H
