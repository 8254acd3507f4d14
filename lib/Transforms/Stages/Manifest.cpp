//===- Manifest.cpp - How the segments of a pipeline connect --------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Dialect/Entry.h"
#include "weft/Dialect/Placement.h"
#include "weft/Support/Files.h"
#include "weft/Transforms/Outline.h"
#include "llvm/Support/Path.h"

using namespace mlir;
using namespace mlir::weft;
namespace json = llvm::json;

static constexpr int64_t manifestVersion = 1;

SmallVector<std::pair<const Stretch *, std::string>>
weft::nameStretches(const Outline &outline, std::optional<int64_t> stage) {
  SmallVector<std::pair<const Stretch *, std::string>> named;
  int64_t number = 0;
  for (const Stretch &stretch : outline.stretches)
    if (std::string name =
            stretch.stage ? "stretch" + std::to_string(number++) : "";
        stretch.stage && (!stage || stretch.stage == stage))
      named.emplace_back(&stretch, name);
  return named;
}

json::Value
weft::describeOutline(func::FuncOp function, const Outline &outline,
                      function_ref<void(json::Object &, StringRef)> describe) {
  auto getNames = [&](auto links) {
    json::Array names;
    for (int64_t link : links)
      names.push_back(toUTF8(outline.links[link].name));
    return names;
  };
  json::Array stretches, results;
  for (const auto &[stretch, name] : nameStretches(outline, std::nullopt)) {
    json::Object entry{{"stage", *stretch->stage},
                       {"inputs", getNames(stretch->inputs)},
                       {"outputs", getNames(stretch->outputs)}};
    describe(entry, name);
    stretches.push_back(std::move(entry));
  }
  for (auto [index, link] : llvm::enumerate(outline.results))
    results.push_back(
        json::Object{{"name", toUTF8(getOutputName(function, index))},
                     {"from", toUTF8(outline.links[link].name)}});
  return json::Object{
      {"version", manifestVersion},
      {"shards", std::max<int64_t>(getShardCount(function), 1)},
      {"inputs", getNames(llvm::seq(function.getNumArguments()))},
      {"stretches", std::move(stretches)},
      {"outputs", std::move(results)}};
}

std::string weft::getManifestPath(StringRef path) {
  return (path.drop_back(llvm::sys::path::extension(path).size()) +
          ".stages.json")
      .str();
}
