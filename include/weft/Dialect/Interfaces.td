//===- Interfaces.td - The questions that passes ask of ops ---------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// An op of any dialect may implement these. Answers.h has the types in them.
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_DIALECT_INTERFACES_TD
#define WEFT_DIALECT_INTERFACES_TD

include "mlir/IR/OpBase.td"

class Weft_Interface<string name, string text> : OpInterface<name> {
  let cppNamespace = "::mlir::weft";
  let description = text;
}

//===----------------------------------------------------------------------===//
// What an op is
//===----------------------------------------------------------------------===//

def Weft_SizedOp : Weft_Interface<"SizedOp", [{
    An op with one tensor result, whose sizes follow from its operands. The one
    rule serves the verifier, the size analysis and the builder.
  }]> {
  let methods = [
    InterfaceMethod<[{
        Returns the result's shape and tells `query` which sizes must agree.
        Emits an error if the operands' ranks or the attributes are unsuitable.
      }],
      "::mlir::FailureOr<::mlir::weft::Shape>", "inferShape",
      (ins "::mlir::weft::ShapeQuery &":$query)>
  ];
  let verify = [{ return ::mlir::weft::detail::verifyShapes($_op); }];
}

def Weft_MultiResultOp : Weft_Interface<"MultiResultOp", [{
    The same for a composite op with several tensor results. Each result after
  the first is the next value of some state.
  }]> {
  let methods = [
    InterfaceMethod<"Returns the shape of each result.",
      "::mlir::FailureOr<::llvm::SmallVector<::mlir::weft::Shape>>",
      "inferShapes", (ins "::mlir::weft::ShapeQuery &":$query)>
  ];
  let verify = [{ return ::mlir::weft::detail::verifyShapes($_op); }];
}

def Weft_ElementwiseOp : Weft_Interface<"ElementwiseOp", [{
    An op that applies one scalar function to operands of the same shape.
  }]> {
  let methods = [
    InterfaceMethod<"Returns the function that is applied.",
      "::mlir::weft::ScalarKind", "getScalarKind">
  ];
}

def Weft_CompositeOp : Weft_Interface<"CompositeOp", [{
    An op that is defined by its decomposition into simpler ops. It implements
    each of the interfaces below, or opts out of it.
  }]> {
  let methods = [
    InterfaceMethod<"Builds the op's results out of simpler ops.",
      "::llvm::SmallVector<::mlir::Value>", "decompose",
      (ins "::mlir::weft::TensorBuilder &":$b)>
  ];
}

//===----------------------------------------------------------------------===//
// What passes ask of it
//===----------------------------------------------------------------------===//

def Weft_FactoredOp : Weft_Interface<"FactoredOp", [{
    Asked by sharding, micro-batches and padding to a cache's capacity. Without
    it, the op mixes the positions of every axis.
  }]> {
  let methods = [
    InterfaceMethod<"Returns which axes correspond, and which are summed.",
      "::mlir::weft::Factors", "getFactors">,
    InterfaceMethod<[{
        Builds the result from operands that are cut along a summed factor. By
        default that is the op on `parts`, summed over the ranks.
      }],
      "::mlir::Value", "buildSumOverRanks",
      (ins "::mlir::weft::TensorBuilder &":$b, "::mlir::ValueRange":$parts), "",
      [{ return ::mlir::weft::detail::buildSumOverRanks(b, $_op, parts); }]>
  ];
}

def Weft_WeightedOp : Weft_Interface<"WeightedOp", [{
    Asked by quantising, sharding, stages and training. Without it, the op has
    no weight that these treat as a layer's.
  }]> {
  let methods = [
    InterfaceMethod<"Returns the operands that are weights.",
      "::llvm::SmallVector<::mlir::weft::WeightUse>", "getWeights">,
    InterfaceMethod<[{
        Makes the op expect that matrix with its summed axis first, if it can.
      }],
      "bool", "putSummedAxisFirst", (ins "unsigned":$operand), "",
      "return false;">,
    InterfaceMethod<[{
        Makes the op itself round to 8 bits, in blocks of that size, all that it
        multiplies by its weights, if it can.
      }],
      "bool", "roundActivations", (ins "int64_t":$block), "", "return false;">
  ];
}

def Weft_PrecisionOp : Weft_Interface<"PrecisionOp", [{
    Asked by autocast, which gives the op's float results and operands one
    type. Without it, the op takes the type of its operands.
  }]> {
  let methods = [
    InterfaceMethod<"Returns the type that the op wants.",
      "::mlir::weft::Precision", "getPrecision">,
    InterfaceMethod<"Returns what an operand is to the op.",
      "::mlir::weft::OperandRole", "getOperandRole", (ins "unsigned":$operand),
      "", "return ::mlir::weft::OperandRole::Data;">,
    InterfaceMethod<[{
        Returns a magnitude that the results reach. By default it is the largest
        of the operands'.
      }],
      "double", "estimateReach", (ins "::mlir::weft::ReachQuery &":$query), "",
      "return ::mlir::weft::detail::getLargestReach($_op, query);">,
    InterfaceMethod<"Returns true if the op divides by a sum over its input.",
      "bool", "normalizes", (ins), "", "return false;">,
    InterfaceMethod<"Returns true if masks reach the op as very low scores.",
      "bool", "takesMasks", (ins), "", "return false;">
  ];
}

def Weft_CostedOp : Weft_Interface<"CostedOp", [{
    Asked by stages. Without it, the op takes one operation for each element of
    its results, and reads its operands once.
  }]> {
  let methods = [
    InterfaceMethod<"Corrects `cost`, which starts as that default.",
      "void", "refineCost",
      (ins "::mlir::weft::CostQuery &":$query, "::mlir::weft::Cost &":$cost)>,
    InterfaceMethod<"Returns true if the op sums products of data.",
      "bool", "isProduct", (ins), "", "return false;">
  ];
}

def Weft_StatefulOp : Weft_Interface<"StatefulOp", [{
    Asked by autocast, stages and the back end. Without it, no result is the
    next value of an operand.
  }]> {
  let methods = [
    InterfaceMethod<"Returns the operands that are state.",
      "::llvm::SmallVector<::mlir::weft::StateUse>", "getStates">
  ];
}

def Weft_DifferentiableOp : Weft_Interface<"DifferentiableOp", [{
    Asked by training. Without it, the op's decomposition is differentiated.
  }]> {
  let methods = [
    InterfaceMethod<[{
        Builds the op's results in the form that the forward pass must have.
        Returns none if the op has that form.
      }],
      "::llvm::SmallVector<::mlir::Value>", "simplifyForTraining",
      (ins "::mlir::weft::TensorBuilder &":$b), "", "return {};">,
    InterfaceMethod<[{
        Builds the operands' gradients from that of the result, or emits an
        error. By default they are those of the decomposition.
      }],
      "::mlir::FailureOr<::mlir::weft::Gradients>", "differentiate",
      (ins "::mlir::weft::TensorBuilder &":$b, "::mlir::Value":$gradient,
           "::mlir::weft::GradientQuery &":$query), "",
      "return query.throughDecomposition();">
  ];
}

// An op implements `interface`, and overrides the methods in `defaulted` too.
class Weft_Answers<OpInterface interface, list<string> defaulted = []>
    : TraitList<[DeclareOpInterfaceMethods<interface, defaulted>]>;

class Weft_OptOut<OpInterface interface> : ParamNativeOpTrait<
    "OptsOutOf", "::mlir::weft::" # interface.cppInterfaceName> {
  let cppNamespace = "::mlir::weft";
}

class Weft_OptsOutOf<list<OpInterface> interfaces>
    : TraitList<!foreach(each, interfaces, Weft_OptOut<each>)>;

#endif // WEFT_DIALECT_INTERFACES_TD
