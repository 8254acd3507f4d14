//===- Import.cpp - The module around an imported graph -------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Import/Import.h"

#include "Defaults.h"
#include "GraphImporter.h"
#include "mlir/IR/Remarks.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/IR/Verifier.h"
#include "weft/Dialect/Cleanup.h"
#include "weft/Dialect/Entry.h"
#include "weft/Runtime/Model.h"
#include "weft/Support/ElementTypes.h"
#include "weft/Weights/Weights.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;
using namespace mlir::weft;

Expected<RankedTensorType> weft::convertType(const onnx::TypeProto &type,
                                             MLIRContext *context) {
  if (!type.has_tensor_type())
    return makeError("it is not declared to be a tensor");
  const onnx::TypeProto::Tensor &tensor = type.tensor_type();
  Expected<Type> element = convertElementType(tensor.elem_type(), context);
  if (!element)
    return element.takeError();
  if (!tensor.has_shape())
    return makeError("its rank is not declared");
  SmallVector<int64_t> dims;
  for (const auto &dim : tensor.shape().dim())
    dims.push_back(dim.has_dim_value() && dim.dim_value() >= 0
                       ? dim.dim_value()
                       : ShapedType::kDynamic);
  if (llvm::size(dims) > highestRank)
    return makeError("ranks above " + Twine(highestRank) +
                     " are not supported");
  if (!isWithinLimits(dims))
    return makeError("it has " + beyondLimits);
  return RankedTensorType::get(dims, *element);
}

/// Returns the attributes of an argument or result that has the given type.
static DictionaryAttr describeValue(Builder &builder,
                                    const onnx::ValueInfoProto &info,
                                    RankedTensorType type) {
  NamedAttrList attributes;
  attributes.set(nameAttrName, builder.getStringAttr(info.name()));
  const auto &dims = info.type().tensor_type().shape().dim();
  Attribute none = builder.getStringAttr("");
  SmallVector<Attribute> labels(type.getRank(), none);
  // An output may be declared with a size that Weft cannot show it to have.
  if (dims.size() == type.getRank())
    for (auto [label, dim, size] :
         llvm::zip_equal(labels, dims, type.getShape()))
      label = dim.dim_value() > 0 && ShapedType::isDynamic(size)
                  ? Attribute(builder.getI64IntegerAttr(dim.dim_value()))
                  : builder.getStringAttr(dim.dim_param());
  if (llvm::count(labels, none) != type.getRank())
    attributes.set(labelsAttrName, builder.getArrayAttr(labels));
  return attributes.getDictionary(builder.getContext());
}

static DictionaryAttr describeSource(Builder &builder,
                                     const onnx::ModelProto &model) {
  NamedAttrList source, opsets;
  auto addText = [&](StringRef key, StringRef text) {
    if (!text.empty())
      source.set(key, builder.getStringAttr(text));
  };
  addText("producer_name", model.producer_name());
  addText("producer_version", model.producer_version());
  addText("domain", model.domain());
  addText("doc_string", model.doc_string());
  addText("graph_name", model.graph().name());
  addText("graph_doc_string", model.graph().doc_string());
  if (model.model_version() != 0)
    source.set("model_version",
               builder.getI64IntegerAttr(model.model_version()));
  SmallVector<Attribute> metadata;
  for (const onnx::StringStringEntryProto &entry : model.metadata_props())
    metadata.push_back(builder.getStrArrayAttr({entry.key(), entry.value()}));
  if (!metadata.empty())
    source.set("metadata", builder.getArrayAttr(metadata));
  auto addOpsets = [&](const auto &imports) {
    for (const onnx::OperatorSetIdProto &opset : imports)
      opsets.set(opset.domain().empty() ? "ai.onnx" : opset.domain(),
                 builder.getI64IntegerAttr(opset.version()));
  };
  for (const onnx::FunctionProto &function : model.functions())
    addOpsets(function.opset_import());
  addOpsets(model.opset_import());
  source.set("opsets", opsets.getDictionary(builder.getContext()));
  return source.getDictionary(builder.getContext());
}

/// Sizes by the number of an input and an axis.
using PinnedSizes = DenseMap<std::pair<unsigned, int64_t>, int64_t>;

/// Finds the axes that are declared dynamic but can have only one size, as when
/// an exporter labels the channels that a weight multiplies.
static PinnedSizes findPinnedSizes(func::FuncOp function) {
  SizeAnalysis sizes(function);
  Block *body = &function.front();
  PinnedSizes pinned;
  for (AssumeOp op : body->getOps<AssumeOp>()) {
    SizeExpr lhs = sizes.getSize(op.getLhs(), body),
             rhs = sizes.getSize(op.getRhs(), body);
    if (lhs.getConstant())
      std::swap(lhs, rhs);
    if (!lhs.isSymbol() || !(rhs.getConstant() > 1))
      continue;
    for (BlockArgument input : function.getArguments())
      for (auto [axis, size] : llvm::enumerate(sizes.getShape(input, body)))
        if (size == lhs)
          pinned.try_emplace({input.getArgNumber(), axis}, *rhs.getConstant());
  }
  return pinned;
}

/// Gives the last argument its default, unless its sizes have been fixed at
/// others.
static LogicalResult setDefault(func::FuncOp function, ModelFile &file,
                                const onnx::TensorProto &tensor,
                                DictionaryAttr &description) {
  Expected<ElementsAttr> value =
      file.readTensor(tensor, tensor.name(), function.getContext());
  if (!value)
    return emitError(function.getLoc(), "cannot read the tensor '")
           << tensor.name() << "': " << llvm::toString(value.takeError());
  if (failed(verifyCompatibleShape(
          value->getType(), function.front().getArguments().back().getType())))
    return success();
  NamedAttrList attributes(description);
  attributes.set(defaultAttrName, *value);
  description = attributes.getDictionary(function.getContext());
  return success();
}

/// Makes the declared type of an input one that its default has.
static void declareLike(const onnx::TensorProto &tensor,
                        onnx::TypeProto::Tensor &type) {
  type.set_elem_type(tensor.data_type());
  auto &dims = *type.mutable_shape()->mutable_dim();
  if (dims.size() != tensor.dims_size())
    dims.Clear();
  while (dims.size() < tensor.dims_size())
    dims.Add();
  for (auto [dim, size] : llvm::zip_equal(dims, tensor.dims()))
    if (dim.has_dim_value() && dim.dim_value() != size)
      dim.clear_dim_value();
}

static LogicalResult addArguments(func::FuncOp function, ModelFile &file,
                                  const ImportOptions &options,
                                  const PinnedSizes &pinned) {
  const onnx::GraphProto &graph = file.getModel().graph();
  Builder builder(function);
  ListedInitializers listed = sortListedInitializers(file.getModel(), options);
  addProperties(function, WEFT_FIXED_INPUT, listed.fixed);
  llvm::StringSet<> taken(llvm::from_range, listed.fixed), fixedLabels;
  SmallVector<DictionaryAttr> descriptions;
  for (const onnx::ValueInfoProto &input : graph.input()) {
    if (!taken.insert(input.name()).second)
      continue;
    onnx::ValueInfoProto info = input;
    const onnx::TensorProto *fallback = listed.defaults.lookup(input.name());
    if (fallback)
      declareLike(*fallback, *info.mutable_type()->mutable_tensor_type());
    if (info.type().tensor_type().has_shape()) {
      for (auto &dim : *info.mutable_type()
                            ->mutable_tensor_type()
                            ->mutable_shape()
                            ->mutable_dim()) {
        auto fixed = options.fixedSizes.find(dim.dim_param());
        if (fixed == options.fixedSizes.end())
          continue;
        fixedLabels.insert(fixed->first());
        dim.set_dim_value(fixed->second);
      }
    }
    Expected<RankedTensorType> type =
        convertType(info.type(), builder.getContext());
    if (!type)
      return emitError(function.getLoc(), "cannot take the input '")
             << info.name() << "': " << llvm::toString(type.takeError());
    SmallVector<int64_t> dims(type->getShape());
    for (auto [axis, size] : llvm::enumerate(dims))
      size = pinned.lookup_or({descriptions.size(), axis}, size);
    *type = type->clone(dims);
    function.front().addArgument(*type, builder.getUnknownLoc());
    descriptions.push_back(describeValue(builder, info, *type));
    if (fallback &&
        failed(setDefault(function, file, *fallback, descriptions.back())))
      return failure();
  }
  function.setType(
      builder.getFunctionType(function.front().getArgumentTypes(), {}));
  function.setAllArgAttrs(descriptions);
  for (StringRef label : options.fixedSizes.keys())
    if (!fixedLabels.contains(label))
      return emitError(function.getLoc(), "no input has an axis labelled '")
             << label << "'";
  return success();
}

static LogicalResult addResults(func::FuncOp function,
                                const onnx::GraphProto &graph,
                                ArrayRef<Value> outputs) {
  auto builder = OpBuilder::atBlockEnd(&function.front());
  SmallVector<DictionaryAttr> descriptions;
  for (auto [value, info] : llvm::zip_equal(outputs, graph.output())) {
    const ElementTypeInfo *declared =
        findElementType(info.type().tensor_type().elem_type());
    const ElementTypeInfo &computed = getElementTypeInfo(elementOf(value));
    if (declared && declared != &computed)
      return emitError(function.getLoc(), "the output '")
             << info.name() << "' is declared as " << declared->name
             << ", but is computed as " << computed.name;
    descriptions.push_back(describeValue(builder, info, typeOf(value)));
  }
  func::ReturnOp::create(builder, function.getLoc(), outputs);
  updateType(function);
  function.setAllResultAttrs(descriptions);
  return success();
}

static OwningOpRef<func::FuncOp> importFunction(ModelFile &file,
                                                MLIRContext &context,
                                                const ImportOptions &options,
                                                const PinnedSizes &pinned,
                                                bool forksAtSqueeze) {
  const onnx::GraphProto &graph = file.getModel().graph();
  OwningOpRef<func::FuncOp> function = func::FuncOp::create(
      UnknownLoc::get(&context), "main", FunctionType::get(&context, {}, {}));
  function->addEntryBlock();
  if (failed(addArguments(*function, file, options, pinned)))
    return nullptr;
  GraphImporter importer(file, *function, options, forksAtSqueeze);
  FailureOr<SmallVector<Value>> outputs = importer.importMainGraph();
  if (failed(outputs) || failed(addResults(*function, graph, *outputs)))
    return nullptr;
  for (auto [index, output] : llvm::enumerate(graph.output()))
    if (SmallVector<int64_t> axes = importer.getSqueezedAxes(output.name());
        !axes.empty())
      function->setResultAttr(index, squeezedAttrName,
                              DenseI64ArrayAttr::get(&context, axes));
  return succeeded(verify(*function)) ? std::move(function) : nullptr;
}

OwningOpRef<ModuleOp> weft::importOnnx(StringRef path, MLIRContext &context,
                                       const ImportOptions &options) {
  return OnnxImporter(path, context).run(options);
}

OnnxImporter::OnnxImporter(StringRef path, MLIRContext &context)
    : path(path), context(context) {}
OnnxImporter::~OnnxImporter() = default;

OwningOpRef<ModuleOp> OnnxImporter::run(const ImportOptions &options) {
  context.loadDialect<WeftDialect>();
  Builder builder(&context);
  if (!file && failed(emitIfError(
                   builder.getUnknownLoc(),
                   ModelFile::open(path, options.contents).moveInto(file))))
    return nullptr;
  auto import = [&](const PinnedSizes &pinned) {
    if (llvm::any_of(file->getModel().graph().node(), isSqueezeWithoutAxes)) {
      // If this fails, the sizes that it would drop are assumed not to be 1.
      ScopedDiagnosticHandler silence(&context, [](Diagnostic &) {});
      if (OwningOpRef<func::FuncOp> function = importFunction(
              *file, context, options, pinned, /*forksAtSqueeze=*/true))
        return function;
    }
    return importFunction(*file, context, options, pinned,
                          /*forksAtSqueeze=*/false);
  };
  OwningOpRef<func::FuncOp> function = import(PinnedSizes());
  // Static sizes decide types and what fuses, so they are worth a second
  // import.
  if (PinnedSizes pinned =
          function ? findPinnedSizes(*function) : PinnedSizes();
      !pinned.empty())
    function = import(pinned);
  if (!function || (options.onGraph && failed(options.onGraph(*function))))
    return nullptr;
  if (size_t count = getProperties(*function).size())
    remark::analysis(function->getLoc(),
                     remark::RemarkOpts::name("inputs").category("weft"))
        << StringRef((Twine(count) + " with a default " +
                      (count == 1 ? "is a weight" : "are weights") +
                      ", and cannot be given; --defaults=inputs frees them")
                         .str());
  if (options.onDataFile)
    llvm::for_each(file->getDataFiles(), options.onDataFile);
  foldShapeArithmetic(*function, /*keepsParameters=*/true);

  OwningOpRef<ModuleOp> module = ModuleOp::create(builder.getUnknownLoc());
  module.get()->setAttr(versionAttrName,
                        builder.getI64IntegerAttr(formatVersion));
  module.get()->setAttr(sourceAttrName,
                        describeSource(builder, file->getModel()));
  module->push_back(function.release());
  return module;
}
