//===- Attributes.cpp - Verifies Weft's attributes on any op --------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Dialect/Entry.h"
#include "weft/Dialect/Placement.h"
#include "weft/Dialect/Quantization.h"

using namespace mlir;
using namespace mlir::weft;

namespace {
enum Place {
  OnModule = 1,
  OnFunction = 2,
  OnArgument = 4,
  OnResult = 8,
  OnOtherOp = 16
};

struct Rule {
  StringRef name;
  int places;
  StringRef expected;
  bool (*fits)(Attribute);
};
} // namespace

template <typename... Kinds>
static bool is(Attribute value) {
  return isa<Kinds...>(value);
}

template <bool (*Fits)(Attribute)>
static bool isListOf(Attribute value) {
  auto list = dyn_cast<ArrayAttr>(value);
  return list && llvm::all_of(list, Fits);
}

static bool isCount(Attribute value) {
  auto number = dyn_cast<IntegerAttr>(value);
  return number && number.getValue().isNonNegative() &&
         number.getValue().isSignedIntN(64);
}

static bool isPairOfStrings(Attribute value) {
  return isListOf<is<StringAttr>>(value) && cast<ArrayAttr>(value).size() == 2;
}

static bool isRequired(DictionaryAttr fields, StringRef key,
                       bool (*fits)(Attribute)) {
  return fields && fields.contains(key) && fits(fields.get(key));
}

static bool isReference(Attribute value) {
  auto fields = dyn_cast<DictionaryAttr>(value);
  auto arePlaces = [](Attribute places) {
    return isa<DictionaryAttr>(places) &&
           llvm::all_of(cast<DictionaryAttr>(places), [](NamedAttribute each) {
             auto place = dyn_cast<DenseI64ArrayAttr>(each.getValue());
             return place && place.size() == 2;
           });
  };
  return isRequired(fields, "path", is<StringAttr>) &&
         isRequired(fields, "size", isCount) &&
         isRequired(fields, "weights", arePlaces);
}

static bool isForecast(Attribute value) {
  auto fields = dyn_cast<DictionaryAttr>(value);
  return isRequired(fields, "layers", isCount) &&
         isRequired(fields, "weight_bytes", isCount) &&
         isRequired(fields, "sent_bytes", isCount) &&
         isRequired(fields, "predicted_ms", is<FloatAttr>) &&
         isRequired(fields, "predicted_share", is<FloatAttr>);
}

static bool isOptional(DictionaryAttr fields, StringRef key,
                       bool (*fits)(Attribute)) {
  return !fields.contains(key) || fits(fields.get(key));
}

static bool isSource(Attribute value) {
  auto fields = dyn_cast<DictionaryAttr>(value);
  auto areOpsets = [](Attribute opsets) {
    return isa<DictionaryAttr>(opsets) &&
           llvm::all_of(cast<DictionaryAttr>(opsets), [](NamedAttribute opset) {
             auto number = dyn_cast<IntegerAttr>(opset.getValue());
             return number && number.getType().isSignlessInteger(64);
           });
  };
  return fields && isOptional(fields, "opsets", areOpsets) &&
         isOptional(fields, "metadata", isListOf<isPairOfStrings>) &&
         isOptional(fields, "model_version", [](Attribute number) {
           return isa<IntegerAttr>(number) &&
                  cast<IntegerAttr>(number).getType().isSignlessInteger(64);
         });
}

static constexpr Rule rules[] = {
    {nameAttrName, OnArgument | OnResult, "a string", is<StringAttr>},
    {labelsAttrName, OnArgument | OnResult, "a list of strings and sizes",
     isListOf<is<StringAttr, IntegerAttr>>},
    {squeezedAttrName, OnResult, "an array of i64", is<DenseI64ArrayAttr>},
    {tiedAttrName, OnArgument, "the number of a result", isCount},
    {defaultAttrName, OnArgument, "a tensor",
     is<DenseIntOrFPElementsAttr, DenseResourceElementsAttr>},
    {shardedAttrName, OnArgument, "a dictionary", is<DictionaryAttr>},
    {"weft.weight", OnArgument, "a string", is<StringAttr>},
    {shardAttrName, OnFunction, "a count", isCount},
    {ranksAttrName, OnFunction, "a count", isCount},
    {stagesAttrName, OnFunction, "a count", isCount},
    {batchedAttrName, OnFunction, "an array of i64", is<DenseI64ArrayAttr>},
    {forecastAttrName, OnFunction,
     "a dictionary of layers, bytes and times for each stage",
     isListOf<isForecast>},
    {propertiesAttrName, OnFunction, "a list of pairs of strings",
     isListOf<isPairOfStrings>},
    {learnsAttrName, OnFunction, "no value", is<UnitAttr>},
    {"weft.op", OnFunction, "a string", is<StringAttr>},
    {"weft.attributes", OnFunction, "a dictionary", is<DictionaryAttr>},
    {keepsSizesAttrName, OnOtherOp, "no value", is<UnitAttr>},
    {wideAttrName, OnOtherOp | OnArgument | OnResult, "no value", is<UnitAttr>},
    {accuracyAttrName, OnOtherOp, "a count", isCount},
    {"weft.version", OnModule, "a count", isCount},
    {"weft.source", OnModule,
     "a dictionary, with integers as opsets and pairs of strings as metadata",
     isSource},
    {"weft.weights", OnModule, "a string", is<StringAttr>},
    {"weft.references", OnModule,
     "a path, a size and the places of weights for each file",
     isListOf<isReference>},
};

static LogicalResult verify(Operation *op, NamedAttribute attribute,
                            Place place) {
  const Rule *rule = llvm::find_if(rules, [&](const Rule &each) {
    return attribute.getName() == each.name;
  });
  auto complain = [&] {
    return op->emitError("the attribute '")
           << attribute.getName().getValue() << "' ";
  };
  if (rule == std::end(rules))
    return complain() << "is unknown";
  if (!(rule->places & place))
    return complain() << "has no meaning here";
  if (!rule->fits(attribute.getValue()))
    return complain() << "must have " << rule->expected << ", not "
                      << attribute.getValue();
  return success();
}

LogicalResult WeftDialect::verifyOperationAttribute(Operation *op,
                                                    NamedAttribute attribute) {
  return verify(op, attribute,
                isa<ModuleOp>(op)       ? OnModule
                : isa<func::FuncOp>(op) ? OnFunction
                                        : OnOtherOp);
}

LogicalResult WeftDialect::verifyRegionArgAttribute(Operation *op, unsigned,
                                                    unsigned argument,
                                                    NamedAttribute attribute) {
  if (failed(verify(op, attribute, OnArgument)))
    return failure();
  auto function = dyn_cast<func::FuncOp>(op);
  if (function && attribute.getName() == tiedAttrName &&
      cast<IntegerAttr>(attribute.getValue())
          .getValue()
          .uge(function.getNumResults()))
    return op->emitError("the input ")
           << argument << " is tied to a result that does not exist";
  if (function && !function.isExternal() &&
      attribute.getName() == shardedAttrName &&
      (!isa<RankedTensorType>(function.getArgumentTypes()[argument]) ||
       !getShardedState(function.getArgument(argument))))
    return op->emitError("the input ")
           << argument
           << " is sharded, and so needs an axis, a size, and a part for each "
              "rank that fits them";
  return success();
}

LogicalResult WeftDialect::verifyRegionResultAttribute(
    Operation *op, unsigned, unsigned result, NamedAttribute attribute) {
  if (failed(verify(op, attribute, OnResult)))
    return failure();
  auto function = dyn_cast<func::FuncOp>(op);
  if (!function || attribute.getName() != squeezedAttrName)
    return success();
  auto type = dyn_cast<RankedTensorType>(function.getResultTypes()[result]);
  int64_t last = -1;
  for (int64_t axis :
       cast<DenseI64ArrayAttr>(attribute.getValue()).asArrayRef())
    if (!type || axis <= std::exchange(last, axis) || axis >= type.getRank())
      return op->emitError("the squeezed axes of the result ")
             << result << " must exist, and be in rising order";
  return success();
}
