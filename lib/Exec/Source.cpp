//===- Source.cpp - What a compiled model tells of its source -------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Steps.h"
#include "weft/Dialect/Entry.h"
#include "weft/Support/Files.h"
#include "llvm/Support/JSON.h"

using namespace mlir;
using namespace mlir::weft;
namespace json = llvm::json;

static std::string getText(Attribute attribute) {
  auto text = dyn_cast_if_present<StringAttr>(attribute);
  return text ? toUTF8(text) : "";
}

static json::Object listLabels(ArrayRef<std::string> names,
                               ArrayAttr attributes) {
  json::Object tensors;
  for (auto [name, own] : llvm::zip(names, attributes ? attributes.getValue()
                                                      : ArrayRef<Attribute>()))
    if (auto labels =
            cast<DictionaryAttr>(own).getAs<ArrayAttr>(labelsAttrName))
      tensors[toUTF8(name)] = json::Array(llvm::map_range(labels, getText));
  return tensors;
}

static void addHeader(json::Object &facts, DictionaryAttr source) {
  for (auto [key, stored] : {std::pair("producer_name", "producer_name"),
                             {"graph_name", "graph_name"},
                             {"domain", "domain"},
                             {"description", "doc_string"},
                             {"graph_description", "graph_doc_string"}})
    facts[key] = getText(source.get(stored));
  if (auto version = source.getAs<IntegerAttr>("model_version"))
    facts["version"] = version.getValue().getSExtValue();
  json::Object metadata;
  if (auto entries = source.getAs<ArrayAttr>("metadata"))
    for (Attribute entry : entries)
      if (auto pair = dyn_cast<ArrayAttr>(entry); pair && pair.size() == 2)
        metadata[getText(pair[0])] = getText(pair[1]);
  facts["metadata"] = std::move(metadata);
}

std::string exec::describeSource(func::FuncOp entry) {
  json::Object facts{{"input_labels", listLabels(getInputNames(entry),
                                                 entry.getArgAttrsAttr())},
                     {"output_labels", listLabels(getOutputNames(entry),
                                                  entry.getResAttrsAttr())}};
  if (auto source =
          entry->getParentOp()->getAttrOfType<DictionaryAttr>(sourceAttrName))
    addHeader(facts, source);
  return llvm::formatv("{0}", json::Value(std::move(facts)));
}
