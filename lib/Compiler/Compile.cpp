//===- Compile.cpp - The whole compiler, as one call ----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Compiler/Compile.h"

#include "Job.h"
#include "mlir/Support/ToolUtilities.h"
#include "mlir/Tools/Plugins/DialectPlugin.h"
#include "mlir/Tools/Plugins/PassPlugin.h"
#include "mlir/Transforms/Passes.h"
#include "weft/Registration.h"

using namespace mlir;
using namespace mlir::weft;

void weft::registerCompilerPasses() {
  static llvm::once_flag once;
  llvm::call_once(once, [] {
    registerPassesAndPipelines();
    exec::registerPasses([] { return llvm::cantFail(createCPUTarget()); });
    registerCanonicalizerPass();
    registerCSEPass();
    registerSymbolDCEPass();
    registerStripDebugInfoPass();
  });
}

/// Without a slash, the loader would search only its own folders.
static std::string findPlugin(StringRef path) {
  SmallString<256> real;
  return (llvm::sys::fs::real_path(path, real) ? path : real.str()).str();
}

Error weft::loadPassPlugins(const CompileOptions &options) {
  // MLIR has one registry of passes for the whole process.
  static std::mutex mutex;
  static llvm::StringSet<> loaded;
  std::lock_guard lock(mutex);
  for (const std::string &path :
       llvm::map_range(options.passPlugins, findPlugin)) {
    Expected<PassPlugin> plugin = PassPlugin::load(path);
    if (!plugin)
      return plugin.takeError();
    if (loaded.insert(path).second)
      plugin->registerPassRegistryCallbacks();
  }
  return Error::success();
}

static Error loadPlugins(const CompileOptions &options, CompileHooks &hooks) {
  for (const std::string &path : options.dialectPlugins) {
    Expected<DialectPlugin> plugin = DialectPlugin::load(findPlugin(path));
    if (!plugin)
      return plugin.takeError();
    hooks.registerDialects = [earlier = hooks.registerDialects,
                              own = *plugin](DialectRegistry &registry) {
      if (earlier)
        earlier(registry);
      own.registerDialectRegistryCallbacks(registry);
    };
  }
  return loadPassPlugins(options);
}

static LogicalResult runJobs(const CompileOptions &options,
                             const CompileHooks &hooks, OutputFiles &outputs,
                             raw_ostream &text) {
  if (!isMlirPath(options.input)) {
    Job job(options, hooks, outputs, text);
    return job.findCached() ? success() : job.runOnOnnx();
  }

  Expected<std::unique_ptr<llvm::MemoryBuffer>> source =
      options.contents ? llvm::MemoryBuffer::getMemBufferCopy(*options.contents,
                                                              options.input)
                       : readText(options.input);
  if (!source)
    return reportError(hooks.onMessage, options.input, source.takeError());
  StringRef marker = options.splitInputFile ? kDefaultSplitMarker : "";
  return splitAndProcessBuffer(
      std::move(*source),
      [&](std::unique_ptr<llvm::MemoryBuffer> part, raw_ostream &stream) {
        Job job(options, hooks, outputs, stream);
        return job.findCached() ? success() : job.runOnMlir(std::move(part));
      },
      text, marker, marker);
}

LogicalResult weft::compile(const CompileOptions &options,
                            const CompileHooks &given) {
  CompileHooks hooks = given;
  if (!hooks.onMessage)
    hooks.onMessage = [](const Message &) {};
  auto say = [&](Message::Kind kind, const Twine &text) {
    hooks.onMessage({kind, "", makePrintable(text.str())});
  };
  registerCompilerPasses();

  OutputFiles outputs;
  std::string text;
  llvm::raw_string_ostream stream(text);
  auto warn = [&](const Twine &warning) { say(Message::Warning, warning); };
  if (failed(reportError(hooks.onMessage, options.input,
                         checkOptions(options, warn))) ||
      failed(reportError(hooks.onMessage, options.input,
                         loadPlugins(options, hooks))) ||
      failed(runJobs(options, hooks, outputs, stream)))
    return failure();

  auto print = [&](raw_ostream &file) {
    file << text;
    return Error::success();
  };
  bool hasFile = !text.empty() && options.output != "-" && !options.cached;
  Error error =
      hasFile ? outputs.write(options.output, print) : Error::success();
  if (failed(reportError(hooks.onMessage, options.input,
                         error ? std::move(error) : outputs.commit())))
    return failure();
  if (!text.empty() && !hasFile)
    hooks.onMessage({Message::Output, "", StringRef(text).rtrim('\n')});
  if (!outputs.getPaths().empty())
    say(Message::Information, "wrote: " + llvm::join(outputs.getPaths(), ", "));
  return success();
}
