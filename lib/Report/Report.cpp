//===- Report.cpp - What was done, and what was missed --------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Report/Report.h"

#include "mlir/IR/Remarks.h"
#include "weft/Support/Messages.h"
#include "weft/Weights/Weights.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/Support/SaveAndRestore.h"

#include "Sketch.h"
#include "weft/Dialect/Placement.h"
#include "weft/Support/Files.h"
#include <chrono>

using namespace mlir;
using namespace mlir::weft;
namespace json = llvm::json;

static constexpr int64_t reportVersion = 1;

static json::Object measure(Operation *root) {
  json::Object counts;
  root->walk([&](Operation *op) {
    json::Value &count = counts[op->getName().getStringRef().str()];
    count = count.getAsInteger().value_or(0) + 1;
  });

  return json::Object{{"ops", std::move(counts)},
                      {"weight_bytes", countWeightBytes(root)}};
}

class Report::Streamer : public remark::detail::MLIRRemarkStreamerBase {
public:
  Streamer(Report &report, MessageHandler echo)
      : report(report), echo(std::move(echo)) {}

  void streamOptimizationRemark(const remark::detail::Remark &remark) override {
    if (!report.isListening)
      return;
    llvm::remarks::Type type = remark.getRemarkType();
    Entry entry{type == llvm::remarks::Type::Passed   ? "fused"
                : type == llvm::remarks::Type::Missed ? "missed"
                                                      : "note",
                remark.getRemarkName().str(),
                getNodeName(remark.getLocation()).str(), ""};
    bool isMiss = type == llvm::remarks::Type::Missed;
    if (isMiss && report.tried == entry.what)
      report.triedMisses.emplace(entry.what, entry.node);
    else if (report.tried ||
             (isMiss && report.triedMisses.count({entry.what, entry.node})))
      return;
    for (const remark::detail::Remark::Arg &argument : remark.getArgs())
      entry.text += argument.val;
    if (echo) {
      std::string line =
          llvm::formatv("remark: {0}{1} {2}: {3}",
                        entry.node.empty() ? "" : "node '" + entry.node + "': ",
                        entry.kind == "note" ? "note on" : entry.kind,
                        entry.what, entry.text);
      echo({Message::Information, "", makePrintable(line)});
    }
    report.remarks.push_back(std::move(entry));
  }

private:
  Report &report;
  MessageHandler echo;
};

class Report::Watcher : public PassInstrumentation {
public:
  explicit Watcher(Report &report) : report(report) {}

  // Passes without a flag only hold other passes.
  void runBeforePass(Pass *pass, Operation *op) override {
    if (pass->getArgument().empty())
      return;
    before = measure(op);
    start = Clock::now();
  }
  void runAfterPass(Pass *pass, Operation *op) override {
    if (pass->getArgument().empty())
      return;
    std::chrono::duration<double, std::milli> time = Clock::now() - start;
    report.passes.push_back(json::Object{{"name", pass->getArgument().str()},
                                         {"milliseconds", time.count()},
                                         {"before", std::move(before)},
                                         {"after", measure(op)}});
  }

private:
  using Clock = std::chrono::steady_clock;
  Report &report;
  json::Object before;
  Clock::time_point start;
};

Report::Report(MLIRContext &context, StringRef input, MessageHandler echo)
    : input(input) {
  remark::RemarkCategories categories;
  categories.all = categories.passed = categories.missed = categories.analysis =
      "weft";
  (void)remark::enableOptimizationRemarks(
      context, std::make_unique<Streamer>(*this, std::move(echo)),
      std::make_unique<remark::RemarkEmittingPolicyAll>(), categories);
}

void Report::hearMissesOf(StringRef what, function_ref<void()> trial) {
  llvm::SaveAndRestore trying(tried, std::optional(what));
  trial();
}

void Report::watch(PassManager &manager) {
  manager.addInstrumentation(std::make_unique<Watcher>(*this));
}

static json::Object describe(ModuleOp module) {
  json::Object description = measure(module);
  addSketch(module, description);
  return description;
}

void Report::recordSource(ModuleOp module) { source = describe(module); }

void Report::printSummary(raw_ostream &stream) const {
  constexpr size_t mostExamples = 5, mostNotes = 16;
  for (StringRef kind : {"fused", "missed"}) {
    llvm::MapVector<StringRef, int> counts;
    for (const Entry &entry : remarks)
      if (entry.kind == kind)
        ++counts[entry.what];
    // A head was a linear first.
    if (int heads = kind == "fused" ? counts.lookup("lm_head") : 0;
        heads && counts.contains("linear") && (counts["linear"] -= heads) <= 0)
      counts.erase("linear");
    auto parts = llvm::map_to_vector(counts, [](auto count) {
      return (Twine(count.second) + " " + count.first).str();
    });
    stream << kind << ": "
           << (parts.empty() ? "nothing" : llvm::join(parts, ", ")) << "\n";
  }
  size_t misses = 0;
  for (const Entry &entry : remarks)
    if (entry.kind == "missed" && misses++ < mostExamples)
      stream << "  " << entry.what
             << makePrintable(
                    (entry.node.empty() ? "" : " at '" + entry.node + "'") +
                    ": " + entry.text)
             << "\n";
  if (misses > mostExamples)
    stream << "  and " << misses - mostExamples
           << " more; --remarks or --report lists all\n";

  llvm::StringMap<size_t> notes;
  for (const Entry &entry : remarks) {
    if (entry.kind != "note")
      continue;
    if (size_t count = ++notes[entry.what]; count <= mostNotes)
      stream << entry.what << ": " << makePrintable(entry.text) << "\n";
    else if (count == mostNotes + 1)
      stream << entry.what << ": and more; --remarks or --report lists all\n";
  }
}

static json::Array describeStages(Operation *root) {
  json::Array stages;
  root->walk([&](func::FuncOp function) {
    auto forecast = function->getAttrOfType<ArrayAttr>(forecastAttrName);
    for (Attribute entry :
         forecast ? forecast.getValue() : ArrayRef<Attribute>()) {
      json::Object stage;
      auto fields = dyn_cast<DictionaryAttr>(entry);
      for (NamedAttribute field :
           fields ? fields.getValue() : ArrayRef<NamedAttribute>()) {
        if (auto integer = dyn_cast<IntegerAttr>(field.getValue()))
          stage[field.getName().str()] = integer.getValue().getLimitedValue();
        else if (auto real = dyn_cast<FloatAttr>(field.getValue()))
          stage[field.getName().str()] = real.getValueAsDouble();
      }
      stages.push_back(std::move(stage));
    }
  });
  return stages;
}

json::Value Report::toJSON(ModuleOp result) const {
  json::Array entries;
  for (const Entry &entry : remarks)
    entries.push_back(json::Object{{"kind", entry.kind},
                                   {"what", entry.what},
                                   {"node", toUTF8(entry.node)},
                                   {"message", toUTF8(entry.text)}});
  return json::Object{
      {"version", reportVersion},         {"input", toUTF8(input)},
      {"remarks", std::move(entries)},    {"passes", json::Array(passes)},
      {"stages", describeStages(result)}, {"source", json::Object(source)},
      {"result", describe(result)}};
}
