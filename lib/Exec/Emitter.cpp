//===- Emitter.cpp - Exec ops from symbolic sizes and views ---------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Exec/Emitter.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::exec;

using Atom = SizeExpr::Atom;

Emitter::Emitter(func::FuncOp host)
    : builder(OpBuilder::atBlockTerminator(&host.front())),
      loc(builder.getUnknownLoc()), host(host) {}

template <typename OpType, typename... Arguments>
Value Emitter::compute(bool isLate, Arguments... arguments) {
  if (isLate)
    return create<OpType>(arguments...);
  auto early = OpBuilder::atBlockBegin(&host.front());
  if (lastEarlySize)
    early.setInsertionPointAfter(lastEarlySize);
  lastEarlySize = OpType::create(early, early.getUnknownLoc(), arguments...);
  return lastEarlySize->getResult(0);
}

Value Emitter::compute(const Atom &atom, bool isLate) {
  if (atom.isDataDependent()) {
    if (!std::exchange(hasFailed, true))
      emitError(loc, "native code needs a size here that is not yet known");
    return emit(0);
  }
  if (atom.kind == Atom::Symbol)
    return compute<tensor::DimOp>(
        isLate,
        host.getArgument(cast<BlockArgument>(atom.value).getArgNumber()),
        emit(*atom.axis));
  Value lhs = emit(atom.lhs);
  if (atom.kind == Atom::FloorDiv)
    return compute<arith::FloorDivSIOp>(isLate, lhs, emit(maxOf(atom.rhs, 1)));
  return atom.kind == Atom::Min
             ? compute<arith::MinSIOp>(isLate, lhs, emit(atom.rhs))
             : compute<arith::MaxSIOp>(isLate, lhs, emit(atom.rhs));
}

Value Emitter::compute(const SizeExpr &size, bool isLate) {
  if (std::optional<int64_t> constant = size.getConstant())
    return compute<arith::ConstantIndexOp>(isLate, *constant);
  if (SizeExpr::AtomRef atom = size.getAtom())
    return compute(*atom, isLate);
  Value total = size.getConstantTerm() ? emit(size.getConstantTerm()) : Value();
  for (const SizeExpr::Term &term : size.getTerms()) {
    Value value = term.coefficient != 1 ? emit(term.coefficient) : Value();
    for (const SizeExpr::AtomRef &factor : term.factors) {
      Value next = emit(SizeExpr(factor));
      value = value ? compute<arith::MulIOp>(isLate, value, next) : next;
    }
    total = total ? compute<arith::AddIOp>(isLate, total, value) : value;
  }
  return total;
}

Value Emitter::emit(const SizeExpr &size) {
  for (const auto &scope : scopes)
    if (auto found = scope.find(size); found != scope.end())
      return found->second;
  bool isLate = isDataDependent(size);
  Value value = compute(size, isLate);
  return (isLate ? scopes.back() : scopes.front())[size] = value;
}

SmallVector<Value> Emitter::emitAll(ArrayRef<SizeExpr> sizes) {
  return llvm::map_to_vector(sizes,
                             [&](const SizeExpr &size) { return emit(size); });
}

Value Emitter::emit(const View &view) {
  Value offset = emit(view.offset);
  SmallVector<Value> sizes = emitAll(view.sizes),
                     strides = emitAll(view.strides);
  return create<ViewOp>(builder.getType<ViewType>(sizes.size(), view.element),
                        view.buffer, offset, sizes, strides);
}

Value Emitter::emitArgument(const Argument &argument) {
  if (const auto *size = std::get_if<SizeExpr>(&argument))
    return emit(*size);
  if (const auto *view = std::get_if<View>(&argument))
    return emit(*view);
  if (const auto *real = std::get_if<Real>(&argument))
    return create<arith::ConstantOp>(builder.getF64FloatAttr(real->number));
  if (const auto *absent = std::get_if<Absent>(&argument))
    return create<AbsentOp>(
        builder.getType<ViewType>(absent->rank, builder.getNoneType()));
  return create<KernelOp>(StringRef(std::get<KernelName>(argument).name));
}

Value Emitter::emitIsSet(const SizeExpr &size) {
  Value value = emit(size);
  return create<arith::CmpIOp>(arith::CmpIPredicate::ne, value, emit(0));
}

void Emitter::within(Block *block, function_ref<void()> fill) {
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(block);
  scopes.emplace_back();
  fill();
  scopes.pop_back();
}
