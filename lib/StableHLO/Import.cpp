//===- Import.cpp - Turns StableHLO into Weft's ops -----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Forms.h"
#include "Source.h"
#include "mlir/IR/BuiltinDialect.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Transforms/RegionUtils.h"
#include "weft/Dialect/Cleanup.h"
#include "weft/Dialect/Entry.h"
#include "weft/StableHLO/StableHLO.h"
#include "weft/Support/ElementTypes.h"
#include "weft/Transforms/GraphRewriter.h"
#include "weft/Transforms/Passes.h"
#include "weft/Weights/Weights.h"

namespace mlir::weft {
#define GEN_PASS_DEF_WEFTFROMSTABLEHLO
#include "weft/Transforms/Passes.h.inc"
} // namespace mlir::weft

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::hlo;
using Values = SmallVector<Value>;

static bool isWeftTensor(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor && !tensor.getEncoding() && isWithinLimits(tensor.getShape()) &&
         llvm::any_of(getElementTypes(), [&](const ElementTypeInfo &info) {
           return info.getType(type.getContext()) == tensor.getElementType();
         });
}

static const Rules &getRules() {
  static const Rules rules = [] {
    Rules all;
    for (auto add :
         {addElementwiseRules, addIndexingRules, addLayoutRules, addSumRules})
      add(all);
    return all;
  }();
  return rules;
}

namespace {
/// Builds a new function by going through the old one's ops.
class Importer {
public:
  Importer(func::FuncOp target, SymbolTable &symbols)
      : symbols(symbols), sizes(target), builder(target.getBody()),
        b(builder, sizes, target.getLoc()) {}

  FailureOr<Values> apply(Region &region, ValueRange arguments);
  TensorBuilder &getBuilder() { return b; }

private:
  LogicalResult import(Operation &op);
  /// These give nothing if the op stays unknown.
  std::optional<Values> build(Source &s);
  std::optional<Values> buildNamed(Source &s, StringRef name,
                                   DictionaryAttr attributes);
  std::optional<Values> buildComposite(Source &s);
  std::optional<Values> buildFused(Source &s, OperationName name,
                                   DictionaryAttr attributes);
  std::optional<Values> buildBranches(Source &s, size_t first);
  std::optional<Values> buildLoop(Source &s);
  void assertShape(Source &s);
  FailureOr<Values> buildOpaque(Source &s);

  Value isTrue(Value condition);
  Values applyAs(Region &region, ValueRange arguments, TypeRange types);

  SymbolTable &symbols;
  SizeAnalysis sizes;
  OpBuilder builder;
  TensorBuilder b;
  SizeReader reader{b};
  IRMapping values;
  SmallVector<Region *> open;
  bool hasFailed = false;
};
} // namespace

FailureOr<Values> Importer::apply(Region &region, ValueRange arguments) {
  constexpr size_t deepest = 200;
  hasFailed |= !region.hasOneBlock() || region.front().empty() ||
               region.getNumArguments() != arguments.size() ||
               llvm::is_contained(open, &region) || open.size() > deepest;
  if (hasFailed)
    return emitError(region.getLoc(),
                     "a region does not fit its op, or holds itself");
  open.push_back(&region);
  values.map(region.getArguments(), arguments);
  for (Operation &op : llvm::drop_end(region.front()))
    if (hasFailed |= failed(import(op)); hasFailed)
      return failure();
  open.pop_back();
  return llvm::map_to_vector(region.front().back().getOperands(),
                             [&](Value value) { return values.lookup(value); });
}

static bool fits(Value value, Type declared) {
  auto type = dyn_cast<RankedTensorType>(value.getType());
  return type && type.getElementType() == getElementTypeOrSelf(declared) &&
         succeeded(verifyCompatibleShape(type, declared));
}

Values Importer::applyAs(Region &region, ValueRange arguments,
                         TypeRange types) {
  FailureOr<Values> results = apply(region, arguments);
  if (failed(results))
    return {};
  if (results->size() != types.size() ||
      !llvm::all_of_zip(*results, types, fits)) {
    hasFailed = true;
    emitError(region.getLoc(), "a region gives other types than its op needs");
    return {};
  }
  for (auto [result, type] : llvm::zip_equal(*results, types))
    result = b.conform(result, type);
  return *results;
}

//===----------------------------------------------------------------------===//
// Control flow
//===----------------------------------------------------------------------===//

Value Importer::isTrue(Value condition) {
  Value number =
      b.materialize(b.toSize(b.cast(condition, builder.getI64Type())));
  return arith::CmpIOp::create(builder, b.getLoc(), arith::CmpIPredicate::ne,
                               number, b.materialize(0));
}

/// Builds the choice among the regions from `first` on. An index out of range
/// takes the last.
std::optional<Values> Importer::buildBranches(Source &s, size_t first) {
  TypeRange types = s.op->getResultTypes();
  if (first + 1 == s.op->getNumRegions())
    return applyAs(s.op->getRegion(first), {}, types);
  Value choice = s.inputs[0];
  Value condition = isTrue(elementOf(choice).isInteger(1)
                               ? choice
                               : b.eq(choice, b.scalarLike(choice, first)));
  auto branch = scf::IfOp::create(builder, b.getLoc(), types, condition,
                                  /*addThenBlock=*/true, /*addElseBlock=*/true);
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToEnd(branch.thenBlock());
  scf::YieldOp::create(builder, branch.getLoc(),
                       applyAs(s.op->getRegion(first), {}, types));
  builder.setInsertionPointToEnd(branch.elseBlock());
  scf::YieldOp::create(builder, branch.getLoc(), *buildBranches(s, first + 1));
  return Values(branch.getResults());
}

std::optional<Values> Importer::buildLoop(Source &s) {
  TypeRange types = s.op->getResultTypes();
  if (s.op->getNumRegions() != 2 || s.inputs.size() != types.size() ||
      !llvm::all_of_zip(s.inputs, types, fits))
    return std::nullopt;
  for (auto [input, type] : llvm::zip_equal(s.inputs, types))
    input = b.conform(input, type);
  auto loop = scf::WhileOp::create(builder, b.getLoc(), types, s.inputs,
                                   nullptr, nullptr);
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToEnd(loop.getBeforeBody());
  Values goesOn = applyAs(s.op->getRegion(0), loop.getBeforeArguments(),
                          RankedTensorType::get({}, builder.getI1Type()));
  if (hasFailed)
    return Values();
  scf::ConditionOp::create(builder, loop.getLoc(), isTrue(goesOn[0]),
                           loop.getBeforeArguments());
  builder.setInsertionPointToEnd(loop.getAfterBody());
  scf::YieldOp::create(
      builder, loop.getLoc(),
      applyAs(s.op->getRegion(1), loop.getAfterArguments(), types));
  return Values(loop.getResults());
}

//===----------------------------------------------------------------------===//
// Composites and custom calls
//===----------------------------------------------------------------------===//

std::optional<Values> Importer::buildFused(Source &s, OperationName name,
                                           DictionaryAttr attributes) {
  // A later release may mean something else by the name.
  auto version = dyn_cast_if_present<IntegerAttr>(s.get("version"));
  auto isKnown = [&](NamedAttribute attribute) {
    return attribute.getName() == sizeOperandsKey ||
           attribute.getName().getValue().starts_with("weft.") ||
           llvm::is_contained(name.getAttributeNames(), attribute.getName());
  };
  if ((version && version.getValue().sgt(formatVersion)) ||
      !llvm::all_of(attributes, isKnown))
    return std::nullopt;
  auto listed = attributes.getAs<DenseIntElementsAttr>(sizeOperandsKey);
  Values operands;
  for (auto [index, input, declared] :
       llvm::enumerate(s.inputs, s.op->getOperandTypes())) {
    bool isSize =
        listed && llvm::any_of(listed, [place = index](const APInt &each) {
          return each == place;
        });
    operands.push_back(isSize ? b.materialize(s.getSizes(input, 1)[0])
                              : b.conform(input, declared));
  }
  Operation *op = builder.create(
      OperationState(b.getLoc(), name, operands, s.op->getResultTypes(),
                     decodeAttributes(name, attributes)));
  ScopedDiagnosticHandler silence(op->getContext(), [](Diagnostic &) {});
  if (s.lacks(succeeded(verify(op)))) {
    op->erase();
    return std::nullopt;
  }
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPoint(op);
  (void)b.assumeDemandsOf(op);
  return Values(op->getResults());
}

std::optional<Values> Importer::buildComposite(Source &s) {
  std::string name = s.getText("name");
  auto attributes =
      dyn_cast_if_present<DictionaryAttr>(s.get("composite_attributes"));
  attributes = attributes ? attributes : builder.getDictionaryAttr({});
  std::optional<RegisteredOperationName> own =
      RegisteredOperationName::lookup(name, builder.getContext());
  if (std::optional<Values> results = own && isFused(*own)
                                          ? buildFused(s, *own, attributes)
                                      : StringRef(name).starts_with("chlo.")
                                          ? buildNamed(s, name, attributes)
                                          : std::nullopt)
    return results;
  auto callee = dyn_cast_if_present<FlatSymbolRefAttr>(s.get("decomposition"));
  auto definition =
      callee ? symbols.lookup<func::FuncOp>(callee.getAttr()) : nullptr;
  if (!definition)
    return std::nullopt;
  return apply(definition.getBody(), s.inputs).value_or(Values());
}

/// JAX says so which sizes are equal, and which are bounded.
void Importer::assertShape(Source &s) {
  std::string message = s.getText("error_message");
  Value condition = s.inputs[0];
  auto getSize = [&](Value tensor) { return s.getSizes(tensor, 1)[0]; };
  if (auto equality = condition.getDefiningOp<EqOp>())
    return b.assumeEqual(getSize(equality.getLhs()),
                         getSize(equality.getRhs()));
  // The rest of the message lists the specification, with gaps for numbers.
  StringRef reason = StringRef(message)
                         .split(" Using the following")
                         .first.split(", but found")
                         .first;
  if (auto bound = condition.getDefiningOp<LeOp>())
    return b.assumeNonNegative(
        getSize(bound.getRhs()) - getSize(bound.getLhs()), reason);
  b.assumeEqual(getSize(condition), 1, reason);
}

std::optional<Values> Importer::buildNamed(Source &s, StringRef name,
                                           DictionaryAttr attributes) {
  // The same functions come as ops, composites and custom calls.
  std::string key =
      name.consume_front("mhlo.") ? "chlo." + name.str() : name.str();
  if (name.consume_front("stablehlo."))
    key = name;
  Values results;
  auto count = dyn_cast_if_present<IntegerAttr>(attributes ? attributes.get("k")
                                                           : s.get("k"));
  if ((key == "chlo.top_k" || key == "chlo.topk") && count)
    results = importTopK(s, count.getValue().getSExtValue());
  else if (key == "dynamic_top_k" && s.inputs.size() == 2)
    results = importTopK(s, s.getSizes(s.inputs[1], 1)[0]);
  else if (key == "reduce" && s.op->getNumResults() == 2)
    results = importArgMax(s);
  else if (key == "optimization_barrier")
    results = s.inputs;
  else if (auto rule = getRules().find(key);
           rule != getRules().end() && s.op->getNumResults() == 1 &&
           s.inputs.size() >= rule->second.operands)
    if (Value result = rule->second.build(s))
      results = {result};
  return results.empty() || s.isOdd ? std::nullopt : std::optional(results);
}

//===----------------------------------------------------------------------===//
// One op
//===----------------------------------------------------------------------===//

std::optional<Values> Importer::build(Source &s) {
  if (!llvm::all_of(llvm::concat<Type>(TypeRange(s.op->getResultTypes()),
                                       TypeRange(ValueRange(s.inputs))),
                    isWeftTensor))
    return std::nullopt;
  StringRef name = s.op->getName().getStringRef();
  bool hasScalar = !s.inputs.empty() && rankOf(s.inputs[0]) == 0 &&
                   elementOf(s.inputs[0]).isInteger();
  if (name == "stablehlo.composite")
    return buildComposite(s);
  if (name == "stablehlo.while")
    return buildLoop(s);
  if ((name == "stablehlo.if" || name == "stablehlo.case") && hasScalar &&
      s.op->getNumRegions() > 0)
    return buildBranches(s, 0);
  if (name != "stablehlo.custom_call")
    return name.starts_with("stablehlo.") || name.starts_with("chlo.")
               ? buildNamed(s, name, nullptr)
               : std::nullopt;
  std::string target = s.getText("call_target_name");
  if (target == "shape_assertion" && hasScalar && s.op->getNumResults() == 0) {
    assertShape(s);
    return Values();
  }
  return StringRef(target).contains('.')
             ? buildNamed(s, target,
                          dyn_cast_if_present<DictionaryAttr>(
                              s.get("mhlo.attributes")))
             : std::nullopt;
}

FailureOr<Values> Importer::buildOpaque(Source &s) {
  std::string name = s.op->getName().getStringRef().str();
  if (name == "stablehlo.custom_call")
    name += " @" + s.getText("call_target_name");
  // Weft drops and moves what no result depends on.
  if (s.op->getNumResults() == 0 || s.getText("has_side_effect") == "true")
    return emitError(s.op->getLoc(), "the operator ")
           << name << " has side effects, which Weft cannot keep";
  SetVector<Value> captured;
  getUsedValuesDefinedAbove(s.op->getRegions(), captured);
  Values inputs = s.inputs;
  for (Value value : captured)
    inputs.push_back(values.lookup(value));
  auto types = llvm::map_to_vector(s.op->getResultTypes(), [&](Type type) {
    return isWeftTensor(type) ? type : builder.getNoneType();
  });
  return Values(OpaqueOp::create(builder, b.getLoc(), types, name, inputs,
                                 encodeOpaque(s.op, captured.getArrayRef()))
                    .getResults());
}

/// Later ops rely on the declared sizes, as a broadcast does on a 1.
static Value takeStaticSizes(TensorBuilder &b, Value value, Type declared) {
  if (!isWeftTensor(declared))
    return value;
  Shape shape = b.shape(value);
  bool gains = false;
  for (auto [axis, size] :
       llvm::enumerate(cast<ShapedType>(declared).getShape()))
    if (ShapedType::isStatic(size) && typeOf(value).isDynamicDim(axis)) {
      b.assumeEqual(std::exchange(shape[axis], size), size);
      gains = true;
    }
  return gains ? b.reshape(value, shape) : value;
}

LogicalResult Importer::import(Operation &op) {
  // The regions of an unknown op need not define values before their uses.
  SetVector<Value> used(llvm::from_range, op.getOperands());
  getUsedValuesDefinedAbove(op.getRegions(), used);
  if (!llvm::all_of(used, [&](Value value) { return values.contains(value); }))
    return emitError(op.getLoc(), "an operand is used before it is defined");

  b.setLoc(op.getLoc());
  auto applyOrNot = [&](Region &region, ValueRange arguments) {
    return apply(region, arguments).value_or(Values());
  };
  Source source{
      &op,
      llvm::map_to_vector(op.getOperands(),
                          [&](Value value) { return values.lookup(value); }),
      b, reader, applyOrNot};
  std::optional<Values> results = build(source);
  b.setLoc(op.getLoc());
  if (hasFailed || b.hasFailed())
    return failure();
  if (results && (results->size() != op.getNumResults() ||
                  !llvm::all_of_zip(*results, op.getResultTypes(), fits)))
    return emitError(op.getLoc(), "the operands of ")
           << op.getName() << " do not give the result that it declares";
  if (!results && !(results = buildOpaque(source)))
    return failure();
  for (auto [result, type] : llvm::zip_equal(*results, op.getResultTypes()))
    result = takeStaticSizes(b, result, type);
  values.map(op.getResults(), *results);
  return success();
}

//===----------------------------------------------------------------------===//
// Functions
//===----------------------------------------------------------------------===//

/// Returns a weight that has only its name yet.
static Value nameWeight(TensorBuilder &b, StringAttr name,
                        RankedTensorType type) {
  auto &resources =
      DenseResourceElementsHandle::getManagerInterface(type.getContext());
  DialectResourceBlobManager::BlobEntry *known =
      resources.getBlobManager().lookup(name);
  DenseResourceElementsHandle handle =
      known ? DenseResourceElementsHandle(
                  known, type.getContext()->getLoadedDialect<BuiltinDialect>())
            : resources.insert(name);
  return WeightOp::create(b.getBuilder(), b.getBuilder().getUnknownLoc(), type,
                          DenseResourceElementsAttr::get(type, handle));
}

static OwningOpRef<func::FuncOp>
importFunction(func::FuncOp source, SymbolTable &symbols, bool hasSideFile) {
  if (!llvm::all_of(llvm::concat<const Type>(source.getArgumentTypes(),
                                             source.getResultTypes()),
                    isWeftTensor)) {
    emitError(source.getLoc(), "the function '")
        << source.getName()
        << "' must take and give ranked tensors of real numbers";
    return nullptr;
  }
  OwningOpRef<func::FuncOp> target = source.cloneWithoutRegions();
  target->addEntryBlock();
  Importer importer(*target, symbols);
  TensorBuilder &b = importer.getBuilder();
  Values arguments(target->getArguments());
  llvm::BitVector isWeight(arguments.size());
  for (auto [index, argument] : llvm::enumerate(arguments))
    if (auto name =
            target->getArgAttrOfType<StringAttr>(index, weightArgumentAttrName);
        name && hasSideFile && typeOf(argument).hasStaticShape()) {
      argument = nameWeight(b, name, typeOf(argument));
      isWeight.set(index);
    }
  FailureOr<Values> results = importer.apply(source.getBody(), arguments);
  if (failed(results))
    return nullptr;
  for (auto [result, type] : llvm::zip_equal(*results, source.getResultTypes()))
    result = b.conform(result, type);
  func::ReturnOp::create(b.getBuilder(), source.front().back().getLoc(),
                         *results);
  (void)target->eraseArguments(isWeight);
  return target;
}

LogicalResult weft::importStableHLO(ModuleOp module) {
  if (!holdsStableHLO(module))
    return success();
  module.getContext()->loadDialect<WeftDialect>();
  // Inlining drops private functions, and cannot see that a composite names
  // one.
  auto helpers = llvm::filter_to_vector(
      module.getOps<func::FuncOp>(),
      [](func::FuncOp function) { return function.isPrivate(); });
  for (func::FuncOp helper : helpers)
    helper.setNested();
  if (failed(inlineCalls(module)))
    return failure();
  for (func::FuncOp helper : helpers)
    helper.setPrivate();
  SymbolTable symbols(module);
  SmallVector<std::pair<func::FuncOp, OwningOpRef<func::FuncOp>>> imported;
  for (auto function : module.getOps<func::FuncOp>()) {
    if (function.isPrivate() || !holdsStableHLO(function))
      continue;
    imported.emplace_back(
        function,
        importFunction(function, symbols, module->hasAttr(weightsAttrName)));
    if (!imported.back().second || failed(verify(*imported.back().second)))
      return failure();
  }

  // Of the private functions, only those stay that an unknown op names.
  std::string payloads;
  for (auto &[old, function] : imported) {
    foldShapeArithmetic(*function);
    function->walk([&](OpaqueOp op) { payloads += op.getPayload(); });
    OpBuilder(old).insert(function.release());
    old.erase();
  }
  for (auto function :
       llvm::make_early_inc_range(module.getOps<func::FuncOp>()))
    if (function.isPrivate() && !function.isExternal() &&
        !StringRef(payloads).contains("@" + function.getName().str()))
      function.erase();
  return success();
}

namespace {
struct FromStableHLOPass
    : weft::impl::WeftFromStableHLOBase<FromStableHLOPass> {
  void runOnOperation() override {

    if (failed(importStableHLO(getOperation())))
      signalPassFailure();
  }
};
} // namespace
