//===- StandIns.cpp - Dialects that hold ops unknown to MLIR --------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "mlir/Bytecode/BytecodeImplementation.h"
#include "mlir/IR/DialectImplementation.h"
#include "weft/StableHLO/StableHLO.h"

using namespace mlir;
using namespace mlir::weft;

static constexpr llvm::StringLiteral advice =
    "Weft reads StableHLO in generic form only. In Python, print it with: "
    "jaxlib.mlir.ir.Module.parse(exported.mlir_module(), "
    "jax.interpreters.mlir.make_ir_context())"
    ".operation.get_asm(print_generic_op_form=True)";

namespace {
struct RefusesBytecode : BytecodeDialectInterface {
  explicit RefusesBytecode(Dialect *dialect)
      : BytecodeDialectInterface(dialect) {}

  Attribute readAttribute(DialectBytecodeReader &reader) const override {
    reader.emitError(advice);
    return nullptr;
  }
  Type readType(DialectBytecodeReader &reader) const override {
    reader.emitError(advice);
    return nullptr;
  }
};

/// Its ops are unknown, and its attributes and types are kept as text.
template <const llvm::StringLiteral &Name>
struct StandIn : Dialect {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(StandIn)

  explicit StandIn(MLIRContext *context)
      : Dialect(Name, context, TypeID::get<StandIn>()) {
    allowUnknownOperations();
    allowUnknownTypes();
    addInterfaces<RefusesBytecode>();
  }
  static constexpr StringRef getDialectNamespace() { return Name; }

  Attribute parseAttribute(DialectAsmParser &parser, Type type) const override {
    return OpaqueAttr::get(StringAttr::get(getContext(), Name),
                           parser.getFullSymbolSpec(),
                           type ? type : NoneType::get(getContext()));
  }
  std::optional<ParseOpHook> getParseOperationHook(StringRef) const override {
    return ParseOpHook(refuse);
  }
  static ParseResult refuse(OpAsmParser &parser, OperationState &) {
    return parser.emitError(parser.getNameLoc(), advice);
  }
};

constexpr llvm::StringLiteral stablehlo = "stablehlo", chlo = "chlo",
                              mhlo = "mhlo", sdy = "sdy", vhlo = "vhlo";
} // namespace

template <const llvm::StringLiteral &...Names>
static void insertMissing(DialectRegistry &registry) {
  ((registry.getDialectAllocator(Names) ? void()
                                        : registry.insert<StandIn<Names>>()),
   ...);
}

void weft::registerStableHLOStandIns(DialectRegistry &registry) {
  insertMissing<stablehlo, chlo, mhlo, sdy, vhlo>(registry);
}

bool weft::holdsStableHLO(Operation *root) {
  return root
      ->walk([](Operation *op) {
        StringRef dialect = op->getName().getDialectNamespace();
        return dialect == stablehlo || dialect == chlo ? WalkResult::interrupt()
                                                       : WalkResult::advance();
      })
      .wasInterrupted();
}
