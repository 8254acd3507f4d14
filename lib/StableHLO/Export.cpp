//===- Export.cpp - Turns Weft's ops into StableHLO -----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Exporter.h"
#include "Forms.h"
#include "mlir/IR/Iterators.h"
#include "weft/Dialect/Cleanup.h"
#include "weft/Dialect/Entry.h"
#include "weft/Dialect/Placement.h"
#include "weft/StableHLO/StableHLO.h"
#include "weft/Transforms/GraphRewriter.h"
#include "weft/Transforms/Passes.h"
#include "weft/Weights/Weights.h"
#include "llvm/Support/SaveAndRestore.h"

namespace mlir::weft {
#define GEN_PASS_DEF_WEFTTOSTABLEHLO
#include "weft/Transforms/Passes.h.inc"
} // namespace mlir::weft

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::hlo;
using Values = SmallVector<Value>;

Exporter::Exporter(func::FuncOp source, Definitions &definitions, Role role)
    : source(source), definitions(definitions), role(role), sizes(source),
      builder(source.getContext()),
      w(builder, [this](const SizeExpr::Atom &symbol) {
        Value value = translated.lookup(symbol.value);
        return symbol.axis ? w.getDimension(value, *symbol.axis) : value;
      }) {}

Value Exporter::get(Value value) {
  if (value.getType().isIndex())
    return w.getSize(size(value));
  return translated.lookup(value);
}

Type Exporter::getType(Value value) {
  Type type = value.getType();
  if (isa<RankedTensorType>(type))
    return getTensorType(shape(value), elementOf(value));
  return isa<NoneType>(type)
             ? type
             : getTensorType({}, type.isIndex() ? builder.getI64Type() : type);
}

Values Exporter::refuse(Operation *op, const Twine &reason) {
  hasFailed = true;
  emitError(op->getLoc(), reason);
  return {};
}

//===----------------------------------------------------------------------===//
// Composites
//===----------------------------------------------------------------------===//

/// Returns what a definition knows of a size that its `argument` holds. Only a
/// constant, or the size of another argument, can become static there.
static SizeExpr restate(TensorBuilder &b, const SizeExpr &size,
                        BlockArgument argument, ArrayRef<Shape> shapes) {
  if (size.getConstant())
    return size;
  // A size may be the sum of two, as that of a past and a part.
  SmallVector<std::pair<SizeExpr, SizeExpr>> axes = {{0, 0}};
  for (auto [tensor, shape] :
       llvm::zip_equal(argument.getOwner()->getArguments(), shapes))
    for (auto [outer, inner] : llvm::zip(shape, b.shape(tensor)))
      axes.emplace_back(outer, inner);
  for (const auto &[first, firstInside] : axes)
    for (const auto &[second, secondInside] : axes)
      if (first + second == size)
        return firstInside + secondInside;
  return b.toSize(argument);
}

func::FuncOp Definitions::get(Operation *op, FunctionType type,
                              ArrayRef<Shape> shapes) {
  Builder attributes(op);
  auto key = std::tuple(op->getName(), op->getAttrDictionary(), type);
  for (const auto &[others, function] : known[key])
    if (ArrayRef(others) == shapes)
      return function;

  Location loc = attributes.getUnknownLoc();
  OwningOpRef<func::FuncOp> plain = func::FuncOp::create(
      loc, op->getName().getStringRef(),
      attributes.getFunctionType(type.getInputs(), op->getResultTypes()));
  Block *body = plain->addEntryBlock();
  {
    GraphRewriter rewriter(*plain);
    TensorBuilder &b = rewriter.b;
    b.getBuilder().setInsertionPointToEnd(body);
    Values operands;
    for (auto [argument, wanted, shape] :
         llvm::zip_equal(body->getArguments(), op->getOperandTypes(), shapes))
      operands.push_back(wanted.isIndex() ? b.materialize(restate(
                                                b, shape[0], argument, shapes))
                                          : b.conform(argument, wanted));
    Operation *copy = b.getBuilder().clone(*op);
    copy->setOperands(operands);
    copy->setLoc(loc);
    func::ReturnOp::create(b.getBuilder(), loc, copy->getResults());
  }
  if (failed(stateAssumptions(*plain)))
    return nullptr;
  decomposeStatically(*plain);
  if (failed(legalize(*plain)))
    return nullptr;
  OwningOpRef<func::FuncOp> function =
      Exporter(*plain, *this, Exporter::Definition).run(type.getResults());
  if (!function)
    return nullptr;
  function->setPrivate();
  symbols.insert(*function);
  return known[key].emplace_back(shapes, function.release()).second;
}

Values Exporter::translateComposite(Operation *op) {
  Values operands = get(op->getOperands());
  auto shapes = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
    return operand.getType().isIndex() ? Shape{size(operand)} : shape(operand);
  });
  SmallVector<Type> types = getTypes(op->getResults());
  func::FuncOp definition = definitions.get(
      op, builder.getFunctionType(ValueRange(operands).getTypes(), types),
      shapes);
  if (hasFailed |= !definition; hasFailed)
    return {};
  return w
      .createOp("composite", operands, types,
                {{"name", op->getName().getIdentifier()},
                 {"composite_attributes",
                  encodeAttributes(op).getDictionary(op->getContext())},
                 {"decomposition", SymbolRefAttr::get(definition)},
                 {"version", builder.getI32IntegerAttr(formatVersion)}})
      ->getResults();
}

Values Exporter::translate(OpaqueOp op) {
  OwningOpRef<func::FuncOp> holder = decodeOpaque(op);
  if (!holder)
    return refuse(op, "the operator " + op.getOperatorName() +
                          " is not supported in StableHLO output");
  IRMapping operands;
  for (auto [argument, input] :
       llvm::zip_equal(holder->getArguments(), op.getInputs()))
    operands.map(argument, w.convert(get(input), argument.getType()));
  Operation *copy = builder.clone(holder->front().front(), operands);
  copy->walk([&](Operation *inner) { inner->setLoc(op.getLoc()); });
  return copy->getResults();
}

//===----------------------------------------------------------------------===//
// Control flow and sizes
//===----------------------------------------------------------------------===//

Values Exporter::translate(scf::IfOp op) {
  SmallVector<Type> types = getTypes(op.getResults());
  Operation *branch =
      w.createOp("if", get(op.getCondition()), types, {}, /*regions=*/2);
  for (auto [from, to] :
       llvm::zip_equal(op->getRegions(), branch->getRegions()))
    w.fill(to, {}, [&, &from = from](ValueRange) {
      return from.empty() ? Values() : translate(from.front(), {}, types);
    });
  return branch->getResults();
}

/// The counter is the first value that the loop carries.
Values Exporter::translate(scf::ForOp op) {
  Value end = get(op.getUpperBound()), step = get(op.getStep());
  Values state = {get(op.getLowerBound())};
  for (auto [initial, result] : llvm::zip_equal(op.getInits(), op.getResults()))
    state.push_back(w.convert(get(initial), getType(result)));
  SmallVector<Type> types(ValueRange(state).getTypes());
  Operation *loop = w.createOp("while", state, types, {}, /*regions=*/2);
  w.fill(loop->getRegion(0), types, [&](ValueRange now) -> Values {
    return {w.compare("LT", now[0], end)};
  });
  w.fill(loop->getRegion(1), types, [&](ValueRange now) {
    Values next = translate(*op.getBody(), now, ArrayRef(types).drop_front());
    next.insert(next.begin(), w.map("add", {now[0], step}));
    return next;
  });
  return loop->getResults().drop_front();
}

/// StableHLO's test passes nothing on to the body. So the loop carries what the
/// test gives, which is computed once before it and then after each iteration.
Values Exporter::translate(scf::WhileOp op) {
  SmallVector<Type> types = getTypes(op.getResults()),
                    tested = getTypes(op.getBeforeArguments());
  types.insert(types.begin(), getTensorType({}, builder.getI1Type()));
  Values initial;
  for (auto [value, type] : llvm::zip_equal(op.getInits(), tested))
    initial.push_back(w.convert(get(value), type));
  auto test = [&](ValueRange state) {
    // The sizes of the test's values differ from one copy to the next.
    w.forgetSizes();
    return hasFailed ? Values() : translate(*op.getBeforeBody(), state, types);
  };
  Operation *loop =
      w.createOp("while", test(initial), types, {}, /*regions=*/2);
  w.fill(loop->getRegion(0), types,
         [](ValueRange now) -> Values { return {now[0]}; });
  w.fill(loop->getRegion(1), types, [&](ValueRange now) {
    return test(translate(*op.getAfterBody(), now.drop_front(), tested));
  });
  return loop->getResults().drop_front();
}

/// StableHLO checks only what follows from the arguments' sizes.
Values Exporter::translate(AssumeOp op) {
  SizeExpr lhs = sizes.getRawSize(op.getLhs()),
           rhs = sizes.getRawSize(op.getRhs());
  if (role == Definition || scope != &source.front() || lhs == rhs ||
      isDataDependent(lhs) || isDataDependent(rhs))
    return {};
  // In its message, braces would stand for operands.
  std::string message = op.getMessage().str();
  llvm::erase_if(message,
                 [](char letter) { return letter == '{' || letter == '}'; });
  w.createOp("custom_call", w.compare("EQ", w.getSize(lhs), w.getSize(rhs)), {},
             {{"call_target_name", builder.getStringAttr("shape_assertion")},
              {"has_side_effect", builder.getBoolAttr(true)},
              {"api_version", builder.getI32IntegerAttr(2)}})
      ->setDiscardableAttr("error_message", builder.getStringAttr(message));
  return {};
}

/// Returns null for an op that StableHLO has no use for.
Value Exporter::translateSize(Operation *op) {
  auto operands = [&] { return get(op->getOperands()); };
  auto map = [&](StringRef name) {
    return [&, name](Operation *) { return w.map(name, operands()); };
  };
  return llvm::TypeSwitch<Operation *, Value>(op)
      .Case([&](arith::ConstantOp constant) {
        auto number = dyn_cast<IntegerAttr>(constant.getValue());
        return number ? w.scalar(number) : Value();
      })
      .Case([&](arith::CmpIOp test) {
        StringRef predicate = stringifyCmpIPredicate(test.getPredicate());
        return predicate.starts_with("u")
                   ? Value()
                   : w.compare(predicate.take_back(2).upper(),
                               get(test.getLhs()), get(test.getRhs()));
      })
      .Case([&](arith::FloorDivSIOp quotient) {
        return w.floorDivide(get(quotient.getLhs()), get(quotient.getRhs()));
      })
      .Case<arith::AddIOp>(map("add"))
      .Case<arith::SubIOp>(map("subtract"))
      .Case<arith::MulIOp>(map("multiply"))
      .Case<arith::MinSIOp>(map("minimum"))
      .Case<arith::MaxSIOp>(map("maximum"))
      .Case<arith::AndIOp>(map("and"))
      .Case<arith::OrIOp>(map("or"))
      .Case<arith::XOrIOp>(map("xor"))
      .Case<arith::SelectOp>(map("select"))
      .Default(Value());
}

//===----------------------------------------------------------------------===//
// Functions
//===----------------------------------------------------------------------===//

Values Exporter::translate(Operation &op) {
  if (isFused(op.getName()) && !(isa<ConvOp, TopKOp>(op) && role == Definition))
    return translateComposite(&op);
  // A size that has a formula is built where it is needed.
  if (op.getNumResults() == 1 && op.getResult(0).getType().isIndex()) {
    SizeExpr formula = sizes.getRawSize(op.getResult(0));
    if (!formula.isSymbol() || formula.getAtom()->value != op.getResult(0))
      return {};
  }
  return llvm::TypeSwitch<Operation *, Values>(&op)
      .Case<AssumeOp, OpaqueOp, scf::ForOp, scf::IfOp, scf::WhileOp>(
          [&](auto each) { return translate(each); })
      .Case<ElementwiseOp, ConstantOp, WeightOp, IotaOp, FromSizeOp, ToSizeOp,
            ReshapeOp, BroadcastOp, TransposeOp, SliceOp, InsertOp, ConcatOp,
            GatherOp, ScatterOp, TopKOp, ReduceOp, ScanOp, MatmulOp, ConvOp,
            ShardOp, AllGatherOp, AllReduceOp>(
          [&](auto each) -> Values { return {translate(each)}; })
      .Default([&](Operation *other) -> Values {
        if (Value number = translateSize(other))
          return {number};
        return refuse(other, "'" + other->getName().getStringRef() +
                                 "' is not supported in StableHLO output");
      });
}

/// Returns true for a weight of which each rank reads only its own part.
static bool isOnlySharded(Operation &op) {
  return isa<WeightOp>(op) &&
         llvm::all_of(op.getUsers(), llvm::IsaPred<ShardOp>);
}

Values Exporter::translate(Block &block, ValueRange arguments,
                           TypeRange types) {
  llvm::SaveAndRestore outer(scope, &block);
  translated.map(block.getArguments(), arguments);
  for (Operation &op : block.without_terminator()) {
    if (hasFailed)
      return {};
    w.loc = op.getLoc();
    if (role != EntryWithWeightArguments || !isOnlySharded(op))
      translated.map(op.getResults(), translate(op));
  }
  if (hasFailed)
    return {};
  Values results = get(block.getTerminator()->getOperands());
  for (auto [result, type] : llvm::zip(results, types))
    result = w.convert(result, type);
  return results;
}

/// Erases what was built for an op that turned out not to need it.
static void eraseUnused(func::FuncOp function) {
  function.walk<WalkOrder::PostOrder, ReverseIterator>([](Operation *op) {
    if (op->getNumResults() > 0 && op->use_empty())
      op->erase();
  });
}

OwningOpRef<func::FuncOp> Exporter::run(TypeRange resultTypes) {
  OwningOpRef<func::FuncOp> function = target = source.cloneWithoutRegions();
  builder.setInsertionPointToEnd(target.addEntryBlock());
  Values results =
      translate(source.front(), Values(target.getArguments()), resultTypes);
  if (hasFailed)
    return nullptr;
  func::ReturnOp::create(builder, source.front().back().getLoc(), results);
  updateType(target);
  eraseUnused(target);
  for (BlockArgument input : target.getArguments()) {
    removeDefault(input);
    if (std::optional<unsigned> output = getTiedResult(input))
      target.setArgAttr(input.getArgNumber(), "tf.aliasing_output",
                        builder.getI32IntegerAttr(*output));
  }
  // StableHLO cannot serialise these, and only Weft's runtime reads them.
  for (StringRef name : {batchedAttrName, forecastAttrName, learnsAttrName})
    target->removeAttr(name);
  return function;
}

namespace {
struct ToStableHLOPass : weft::impl::WeftToStableHLOBase<ToStableHLOPass> {
  using Base::Base;

  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<WeftDialect>();
    registerStableHLOStandIns(registry);
  }
  void runOnOperation() override {
    if (failed(convert(getOperation())))
      signalPassFailure();
  }
  LogicalResult convert(ModuleOp module);
};
} // namespace

LogicalResult ToStableHLOPass::convert(ModuleOp module) {

  if (failed(inlineCalls(module)) ||
      (!hasExternalWeights &&
       failed(emitIfError(module.getLoc(), checkWeightsPresent(module)))))
    return failure();
  Definitions definitions(module);
  for (func::FuncOp function : llvm::to_vector(module.getOps<func::FuncOp>())) {
    if (function.isExternal() || holdsStableHLO(function))
      continue;
    if (!function.getBody().hasOneBlock() ||
        !llvm::all_of(llvm::concat<const Type>(function.getArgumentTypes(),
                                               function.getResultTypes()),
                      llvm::IsaPred<RankedTensorType>))
      return emitError(function.getLoc(),
                       "only a function of one block, which takes and gives "
                       "tensors, can be StableHLO");
    if (int64_t ranks = getShardCount(function); ranks > 1)
      module->setAttr("mhlo.num_replicas",
                      Builder(module).getI32IntegerAttr(ranks));
    if (failed(legalize(function)))
      return failure();
    OwningOpRef<func::FuncOp> converted =
        Exporter(function, definitions,
                 hasExternalWeights ? Exporter::EntryWithWeightArguments
                                    : Exporter::Entry)
            .run();
    if (!converted)
      return failure();
    Block::iterator place = std::next(function->getIterator());
    definitions.forget();
    definitions.symbols.erase(function);
    definitions.symbols.insert(converted.release(), place);
  }
  return success();
}
