//===- Context.cpp - Compiled code in ONNX Runtime's EPContext nodes ------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The node holds a whole model.so, or the name of one beside the model. Its
// `notes` hold the library's size, since the loader would crash on a file that
// is cut short.
//

#include "Context.h"

#include "Compiler.h"
#include <algorithm>
#include <climits>
#include <fstream>
#include <onnxruntime_session_options_config_keys.h>
#include <optional>
#include <unistd.h>

using namespace weft::provider;
namespace fs = std::filesystem;

ContextOptions::ContextOptions(Ort::ConstSessionOptions session)
    : isWritten(session.GetConfigEntryOrDefault(
                    kOrtSessionOptionEpContextEnable, "0") == "1"),
      isEmbedded(session.GetConfigEntryOrDefault(
                     kOrtSessionOptionEpContextEmbedMode, "0") == "1"),
      path(session.GetConfigEntryOrDefault(kOrtSessionOptionEpContextFilePath,
                                           "")),
      namePrefix(session.GetConfigEntryOrDefault(
          kOrtSessionOptionEpContextNodeNamePrefix, "")) {}

template <typename Element>
static Element getAttribute(Ort::ConstNode node, const char *name,
                            Element value = {}) {
  Ort::ConstOpAttr attribute;
  if (node.GetAttributeByName(name, attribute).IsOK() && attribute)
    Ort::ThrowOnError(attribute.GetValue(value));
  return value;
}

bool weft::provider::isOwnContext(Ort::ConstNode node) {
  return node.GetOperatorType() == "EPContext" &&
         node.GetDomain() == "com.microsoft" &&
         getAttribute<std::string>(node, "source") == providerName;
}

static std::string describeSize(uintmax_t bytes) {
  return std::to_string(bytes) + " bytes";
}

/// Another process may have the old file loaded, so it is replaced whole.
static void writeFile(const fs::path &path, std::string_view bytes) {
  fs::path partial = path.string() + "." + std::to_string(gettid());
  if (!(std::ofstream(partial, std::ios::binary) << bytes).flush()) {
    int code = errno;
    fs::remove(partial);
    throw std::system_error(code, std::generic_category(),
                            "cannot write " + path.string());
  }
  fs::rename(partial, path);
}

static fs::path requirePath(const std::string &preferred,
                            const std::string &other) {
  if (preferred.empty() && other.empty())
    throw std::runtime_error(
        "a model in memory needs ep.context_file_path, or embedded code");
  return preferred.empty() ? other : preferred;
}

std::shared_ptr<const Library>
weft::provider::loadContext(Ort::ConstGraph graph, Ort::ConstNode node,
                            const ContextOptions &options) {
  auto contents = getAttribute<std::string>(node, "ep_cache_context");
  std::optional<ScratchFolder> scratch;
  fs::path file;
  if (getAttribute<int64_t>(node, "embed_mode", 1) == 1) {
    writeFile(file = scratch.emplace() / "model.so", contents);
  } else {
    fs::path name = fs::path(contents).lexically_normal();
    if (name.empty() || name.is_absolute() || *name.begin() == "..")
      throw std::runtime_error("the compiled code '" + contents +
                               "' is outside the model's folder");
    file = requirePath(graph.GetModelPath(), options.path).parent_path() / name;
  }
  if (!fs::is_regular_file(file))
    throw std::runtime_error("the compiled code '" + file.string() +
                             "' does not exist");
  if (describeSize(fs::file_size(file)) !=
      getAttribute<std::string>(node, "notes"))
    throw std::runtime_error("the compiled code of node '" + node.GetName() +
                             "' is cut short, or another model's");
  return std::make_shared<Library>(file);
}

static std::vector<std::string>
getNames(const std::vector<Ort::ConstValueInfo> &values) {
  std::vector<std::string> names(values.size());
  std::transform(values.begin(), values.end(), names.begin(),
                 std::mem_fn(&Ort::ConstValueInfo::GetName));
  return names;
}

Ort::Node weft::provider::saveContext(Ort::ConstGraph graph,
                                      Ort::ConstNode fused,
                                      const Library &library,
                                      const ContextOptions &options) {
  std::string_view bytes = library.getBytes();
  std::string name;
  if (!options.isEmbedded) {
    // Named after its contents, it replaces no other context model's code.
    fs::path model = requirePath(options.path, graph.GetModelPath());
    name = model.stem().string() + ".weft-" +
           std::to_string(std::hash<std::string_view>()(bytes)) + ".so";
    writeFile(model.parent_path() / name, bytes);
  } else if (bytes.size() > INT_MAX) {
    throw std::runtime_error("code of more than 2 GB cannot be embedded");
  }

  std::vector<Ort::OpAttr> attributes;
  auto addText = [&](const char *key, std::string_view text) {
    attributes.emplace_back(key, text.data(), text.size(), ORT_OP_ATTR_STRING);
  };
  int64_t embedMode = options.isEmbedded;
  attributes.emplace_back("embed_mode", &embedMode, 1, ORT_OP_ATTR_INT);
  addText("ep_cache_context", options.isEmbedded ? bytes : name);
  addText("source", providerName);
  addText("ep_sdk_version", WEFT_VERSION);
  addText("hardware_architecture", library.signature->features);
  addText("notes", describeSize(bytes.size()));
  return {"EPContext",
          "com.microsoft",
          options.namePrefix + fused.GetName(),
          getNames(fused.GetInputs()),
          getNames(fused.GetOutputs()),
          attributes};
}
