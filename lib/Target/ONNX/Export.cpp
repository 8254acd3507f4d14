//===- Export.cpp - The model around a graph, and its files ---------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Target/ONNX/Export.h"

#include "Legalize.h"
#include "Quantized.h"
#include "Translator.h"
#include "weft/Analysis/Matchers.h"
#include "weft/Dialect/Entry.h"
#include "weft/Import/Import.h"
#include "weft/Support/ElementTypes.h"
#include "weft/Transforms/GraphRewriter.h"
#include "weft/Weights/Numbers.h"
#include "weft/Weights/Weights.h"
#include "llvm/Support/LEB128.h"
#include "llvm/Support/Path.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::onnx_export;

//===----------------------------------------------------------------------===//
// Opsets and metadata
//===----------------------------------------------------------------------===//

/// ONNX Runtime has fused operators of its own, and needs no new opset for
/// them.
static int64_t getWantedOpset(func::FuncOp function, OnnxTarget target) {
  int64_t opset = allowZeroOpset;
  function.walk([&](Operation *op) {
    if (target.is(OnnxTarget::OnnxRuntime) &&
        !isa<DequantizeOp, KVUpdateOp>(op))
      return;
    auto norm = dyn_cast<NormOp>(op);
    if (norm && norm.getKind() == NormKind::Layer)
      opset = std::max(opset, layerNormOpset);
    else if (isa<NormOp, RopeOp, AttentionOp>(op))
      opset = std::max(opset, fusedOpset);
    else if (isa<KVUpdateOp>(op))
      opset = std::max(opset, tensorScatterOpset);
    else if (isa<GeluOp, GeluTanhOp>(op))
      opset = std::max(opset, geluOpset);
    else if (auto weight = dyn_cast<DequantizeOp>(op))
      opset = std::max(opset, getDequantizeOpset(weight).value_or(0));
  });
  return opset;
}

static int64_t getNeededOpset(func::FuncOp function) {
  int64_t opset = oldestOpset;
  function.walk([&](Operation *op) {
    opset = std::max(opset, onnx_export::getNeededOpset(op));
  });
  return opset;
}

/// Returns the last opset at which ONNX Runtime has a kernel for `op`.
static int64_t getLastRunnableOpset(Operation *op) {
  auto opaque = dyn_cast<OpaqueOp>(op);
  StringRef name = opaque ? opaque.getOperatorName() : "";
  if (isa<NoiseOp>(op) || name.starts_with("Random") ||
      llvm::is_contained(
          {"GlobalLpPool", "MaxRoiPool", "Multinomial", "RoiAlign"}, name))
    return 21;
  // Later, it cannot load what its own optimiser makes of signed activations.
  if (name == "DequantizeLinear" && op->getNumOperands() > 0 &&
      getElementTypeOrSelf(op->getOperand(0)).isSignlessInteger(8) &&
      !isConstantData(op->getOperand(0)))
    return 20;
  return name == "Attention" ? 24 : newestOnnxOpset;
}

/// An operator that is passed through must keep the meaning that it had.
static FailureOr<int64_t> chooseOpset(func::FuncOp function,
                                      std::optional<int64_t> source,
                                      std::optional<int64_t> asked,
                                      OnnxTarget target) {
  auto findChanged = [&](int64_t opset) {
    OpaqueOp changed;
    function.walk([&](OpaqueOp op) {
      if (std::optional<onnx::NodeProto> node = decodePayload(op);
          node && source &&
          !(op->hasAttr(keptAttrName) ? canConvertNode(*node, *source, opset)
                                      : keepsMeaning(*node, *source, opset)))
        changed = op;
    });
    return changed;
  };
  int64_t wanted = getWantedOpset(function, target);
  function.walk([&](Operation *op) {
    wanted = std::min(wanted, getLastRunnableOpset(op));
  });
  int64_t newest = target.getNewestOpset().value_or(INT64_MAX);
  int64_t opset =
      asked.value_or(std::min(std::max(source.value_or(0), wanted), newest));
  if (opset > newest)
    return emitError(function.getLoc(), "the output needs opset ")
           << opset << ", and the newest for its --onnx-target is " << newest;
  if (opset < oldestOpset || opset > newestOnnxOpset)
    return emitError(function.getLoc(), "ONNX output needs an opset from ")
           << oldestOpset << " to " << newestOnnxOpset << ", not " << opset;
  while (!asked && opset > oldestOpset && findChanged(opset))
    --opset;
  if (OpaqueOp changed = findChanged(opset))
    return emitError(changed.getLoc(), "the operator ")
           << changed.getOperatorName()
           << " is passed through, and differs between opsets " << *source
           << " and " << opset;
  return opset;
}

static int64_t getIRVersion(int64_t opset) {
  return opset <= 18   ? 8
         : opset <= 20 ? 9
         : opset <= 22 ? 10
                       : std::min<int64_t>(opset - 12, 13);
}

static void collectDomains(const onnx::GraphProto &graph,
                           std::set<std::string> &domains) {
  for (const onnx::NodeProto &node : graph.node()) {
    if (!node.domain().empty() && node.domain() != "ai.onnx")
      domains.insert(node.domain());
    for (const onnx::AttributeProto &attribute : node.attribute())
      collectDomains(attribute.g(), domains);
  }
}

static std::optional<int64_t> getSourceOpset(DictionaryAttr source,
                                             StringRef domain) {
  auto opsets = source.getAs<DictionaryAttr>("opsets");
  auto opset = opsets ? opsets.getAs<IntegerAttr>(domain) : nullptr;
  return opset ? std::optional(opset.getInt()) : std::nullopt;
}

static void describeModel(DictionaryAttr source, int64_t opset,
                          onnx::ModelProto &model) {
  auto getText = [&](StringRef key, StringRef fallback = "") {
    auto text = source.getAs<StringAttr>(key);
    return (text ? text.getValue() : fallback).str();
  };
  model.set_ir_version(getIRVersion(opset));
  model.set_producer_name(getText("producer_name"));
  model.set_producer_version(getText("producer_version"));
  model.set_domain(getText("domain"));
  model.set_doc_string(getText("doc_string"));
  model.mutable_graph()->set_name(getText("graph_name", "main"));
  model.mutable_graph()->set_doc_string(getText("graph_doc_string"));
  if (auto version = source.getAs<IntegerAttr>("model_version"))
    model.set_model_version(version.getInt());
  auto metadata = source.getAs<ArrayAttr>("metadata");
  for (Attribute entry :
       metadata ? metadata.getValue() : ArrayRef<Attribute>()) {
    auto pair = dyn_cast<ArrayAttr>(entry);
    if (!pair || pair.size() != 2 ||
        !llvm::all_of(pair, llvm::IsaPred<StringAttr>))
      continue;
    onnx::StringStringEntryProto &property = *model.add_metadata_props();
    property.set_key(cast<StringAttr>(pair[0]).str());
    property.set_value(cast<StringAttr>(pair[1]).str());
  }

  std::set<std::string> domains = {""};
  collectDomains(model.graph(), domains);
  for (const std::string &domain : domains) {
    onnx::OperatorSetIdProto &import = *model.add_opset_import();
    import.set_domain(domain);
    import.set_version(
        domain.empty() ? opset : getSourceOpset(source, domain).value_or(1));
  }
}

//===----------------------------------------------------------------------===//
// Files
//===----------------------------------------------------------------------===//

/// Returns the tag and the length that precede a field's bytes.
static std::string getFieldHeader(int field, uint64_t length) {
  std::string header;
  llvm::raw_string_ostream stream(header);
  llvm::encodeULEB128(field << 3 | 2, stream);
  llvm::encodeULEB128(length, stream);
  return header;
}

namespace {
/// An initializer whose bytes go from their mapped file straight to the output.
struct LargeTensor {
  onnx::TensorProto proto;
  StringRef bytes;
  onnx::GraphProto *owner;

  /// Returns all of the graph's field that precedes the bytes.
  std::string getPrefix() const {
    std::string head =
        proto.SerializeAsString() +
        getFieldHeader(onnx::TensorProto::kRawDataFieldNumber, bytes.size());
    return getFieldHeader(onnx::GraphProto::kInitializerFieldNumber,
                          head.size() + bytes.size()) +
           head;
  }
};
} // namespace

/// Puts the small initializers into `graph`, and returns the others.
static std::vector<LargeTensor>
addInitializers(ArrayRef<Initializer> initializers, onnx::GraphProto &graph) {
  std::vector<LargeTensor> large;
  for (const auto &[name, value, type, subgraph] : initializers) {
    onnx::GraphProto *owner = subgraph ? subgraph : &graph;
    onnx::TensorProto proto;
    proto.set_name(name);
    proto.set_data_type(getElementTypeInfo(type.getElementType()).code);
    for (int64_t size : type.getShape())
      proto.add_dims(size);
    auto weight = dyn_cast<DenseResourceElementsAttr>(value);
    unsigned bits = getElementTypeInfo(value.getElementType()).packedBits;
    if (weight && !bits) {
      large.push_back({proto, getBytes(weight), owner});
      continue;
    }
    std::string bytes = weight ? getBytes(weight).str()
                               : getDenseBytes(cast<DenseElementsAttr>(value));
    proto.set_raw_data(bits ? packFields(bytes, bits) : bytes);
    *owner->add_initializer() = std::move(proto);
  }
  return large;
}

static void addExternal(const LargeTensor &tensor, StringRef location,
                        uint64_t offset) {
  onnx::TensorProto &proto = *tensor.owner->add_initializer() = tensor.proto;
  proto.set_data_location(onnx::TensorProto::EXTERNAL);
  for (auto [key, value] :
       {std::pair("location", location.str()),
        std::pair("offset", std::to_string(offset)),
        std::pair("length", std::to_string(tensor.bytes.size()))}) {
    onnx::StringStringEntryProto &entry = *proto.add_external_data();
    entry.set_key(key);
    entry.set_value(value);
  }
}

static void renameDataFile(onnx::GraphProto &graph, StringRef from,
                           StringRef to) {
  for (onnx::TensorProto &tensor : *graph.mutable_initializer())
    for (onnx::StringStringEntryProto &entry : *tensor.mutable_external_data())
      if (entry.key() == "location" && entry.value() == from)
        entry.set_value(to.str());
  for (onnx::NodeProto &node : *graph.mutable_node())
    for (onnx::AttributeProto &attribute : *node.mutable_attribute())
      if (attribute.has_g())
        renameDataFile(*attribute.mutable_g(), from, to);
}

/// Leaves in `tensors` only those that lie in no file.
static Error referToData(std::vector<LargeTensor> &tensors, StringRef path,
                         OutputFiles &outputs) {
  for (const LargeTensor &tensor : std::exchange(tensors, {})) {
    std::optional<FilePlace> place = findInFile(tensor.bytes);
    if (!place) {
      tensors.push_back(tensor);
      continue;
    }
    std::string location = getPathFrom(path, place->path);
    if (StringRef(location).starts_with("../"))
      return makeError("ONNX cannot refer to '" + place->path +
                       "', which is outside the output's folder; write the "
                       "output beside it, or use --weights=file");
    outputs.protect(place->path);
    addExternal(tensor, location, place->offset);
  }
  return Error::success();
}

static Error writeExternalData(ArrayRef<LargeTensor> tensors, StringRef path,
                               OutputFiles &outputs) {
  return outputs.write(path, [&](raw_ostream &stream) {
    // Branches name the same bytes.
    DenseMap<std::pair<const char *, size_t>, uint64_t> offsets;
    for (const LargeTensor &tensor : tensors) {
      // Runtimes map a tensor that starts on a page.
      auto [known, isNew] =
          offsets.try_emplace({tensor.bytes.data(), tensor.bytes.size()},
                              llvm::alignTo(stream.tell(), 4096));
      addExternal(tensor, llvm::sys::path::filename(path), known->second);
      if (isNew)
        writeInWindows(stream.write_zeros(known->second - stream.tell()),
                       tensor.bytes);
    }
    return Error::success();
  });
}

static Error writeModel(onnx::ModelProto &model,
                        std::vector<LargeTensor> tensors, StringRef path,
                        OutputFiles &outputs, const ExportOptions &options) {
  if (options.refersToWeights)
    if (Error error = referToData(tensors, path, outputs))
      return error;

  auto countBytes = [&] {
    uint64_t bytes = 0;
    for (const LargeTensor &tensor : tensors)
      bytes += tensor.getPrefix().size() + tensor.bytes.size();
    return bytes;
  };
  // Protobuf's limit, less room for the lengths that are not counted here.
  auto isTooLarge = [&] {
    return model.ByteSizeLong() + countBytes() > INT32_MAX - 64;
  };
  std::string dataPath = (path + ".data").str();
  bool hasData =
      options.hasExternalData.value_or(isTooLarge()) && !tensors.empty();
  if (hasData) {
    if (Error error = writeExternalData(tensors, dataPath, outputs))
      return error;
    tensors.clear();
  }
  if (isTooLarge())
    return makeError(
        "an ONNX file cannot hold more than 2 GB; use --weights=file");

  // Only the main graph's tensors can be appended to its bytes.
  llvm::erase_if(tensors, [&](const LargeTensor &tensor) {
    if (tensor.owner == &model.graph())
      return false;
    (*tensor.owner->add_initializer() = tensor.proto)
        .set_raw_data(tensor.bytes.str());
    return true;
  });
  std::unique_ptr<onnx::GraphProto> graph(model.release_graph());
  auto print = [&](raw_ostream &stream) {
    std::string rest = graph->SerializeAsString();
    stream << model.SerializeAsString()
           << getFieldHeader(onnx::ModelProto::kGraphFieldNumber,
                             rest.size() + countBytes())
           << rest;
    for (const LargeTensor &tensor : tensors)
      writeInWindows(stream << tensor.getPrefix(), tensor.bytes);
    return Error::success();
  };
  if (Error error = outputs.write(path, print); error || !hasData)
    return error;
  outputs.addPart(path, dataPath);
  renameDataFile(*graph, llvm::sys::path::filename(dataPath),
                 outputs.getAlias(dataPath));
  return outputs.writeStandIn(path, print);
}

/// Hands the model to `use`, while the bytes of its large tensors are valid.
static FailureOr<ExportSummary> buildModel(
    ModuleOp original, const ExportOptions &options,
    function_ref<Error(onnx::ModelProto &, std::vector<LargeTensor>)> use) {
  OwningOpRef<ModuleOp> module = original.clone();
  if (failed(inlineCalls(*module)))
    return failure();
  FailureOr<func::FuncOp> function = findEntry(*module);
  if (failed(function) ||
      failed(emitIfError(original.getLoc(), checkWeightsPresent(*module))))
    return failure();
  auto source = original->getAttrOfType<DictionaryAttr>(sourceAttrName);
  source = source ? source : DictionaryAttr::get(original.getContext());
  std::optional<int64_t> sourceOpset = getSourceOpset(source, "ai.onnx");
  FailureOr<int64_t> opset =
      chooseOpset(*function, sourceOpset, options.opset, options.target);
  if (failed(opset))
    return failure();
  // A model that came with ONNX Runtime's operators keeps them.
  Output output = {*opset, options.target,
                   options.target.is(OnnxTarget::OnnxRuntime) ||
                       getSourceOpset(source, "com.microsoft")};
  if (failed(legalize(*function, output)))
    return failure();
  if (int64_t needed = getNeededOpset(*function);
      needed > *opset && !options.opset)
    opset = chooseOpset(*function, sourceOpset, needed, options.target);
  if (failed(opset))
    return failure();

  onnx::ModelProto model;
  FailureOr<std::vector<Initializer>> initializers =
      Translator(*function, sourceOpset.value_or(*opset), *opset,
                 options.target, *model.mutable_graph())
          .run();
  if (failed(initializers))
    return failure();
  describeModel(source, *opset, model);
  std::vector<LargeTensor> large =
      addInitializers(*initializers, *model.mutable_graph());
  if (failed(emitIfError(original.getLoc(), use(model, std::move(large)))))
    return failure();
  return ExportSummary{sourceOpset, *opset};
}

FailureOr<ExportSummary> weft::exportOnnx(ModuleOp module, StringRef path,
                                          OutputFiles &outputs,
                                          const ExportOptions &options) {
  return buildModel(module, options, [&](auto &model, auto large) {
    return writeModel(model, std::move(large), path, outputs, options);
  });
}

static int64_t countNodes(const onnx::GraphProto &graph) {
  int64_t count = 0;
  for (const onnx::NodeProto &node : graph.node()) {
    count += node.op_type() != "Constant";
    for (const onnx::AttributeProto &attribute : node.attribute())
      count += countNodes(attribute.g());
  }
  return count;
}

FailureOr<int64_t> weft::countOnnxNodes(ModuleOp module,
                                        const ExportOptions &options) {
  int64_t count = 0;
  if (failed(buildModel(module, options, [&](auto &model, const auto &) {
        count = countNodes(model.graph());
        return Error::success();
      })))
    return failure();
  return count;
}
