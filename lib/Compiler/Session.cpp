//===- Session.cpp - A context whose errors name the input file -----------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Compiler/Session.h"

#include "mlir/AsmParser/AsmParser.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/MLProgram/IR/MLProgram.h"
#include "mlir/Parser/Parser.h"
#include "weft/Import/Import.h"
#include "weft/StableHLO/StableHLO.h"
#include "weft/Target/CPU/Compile.h"
#include "weft/Weights/Weights.h"
#include "llvm/Support/WithColor.h"

using namespace mlir;
using namespace mlir::weft;

LogicalResult weft::reportError(const MessageHandler &handler, StringRef source,
                                Error error) {
  if (!error)
    return success();
  handler({Message::Error, makePrintable(source),
           makePrintable(llvm::toString(std::move(error)))});
  return failure();
}

static DialectRegistry getDialects() {
  DialectRegistry registry;
  registry.insert<WeftDialect, cf::ControlFlowDialect,
                  ml_program::MLProgramDialect>();
  registerNativeDialects(registry);
  registerStableHLOStandIns(registry);
  return registry;
}

Session::Session(StringRef path, MessageHandler handler, StringRef name)
    : path(path), name(!name.empty() ? name
                       : path == "-" ? "<stdin>"
                                     : path),
      handler(std::move(handler)),
      context(getDialects(), MLIRContext::Threading::DISABLED),
      quoter(sources, &context, quotedStream) {
  context.loadDialect<WeftDialect>();
  context.printOpOnDiagnostic(false);
  context.getDiagEngine().registerHandler(
      [this](Diagnostic &diagnostic) { handle(diagnostic); });
}

void Session::handle(Diagnostic &diagnostic) {
  DiagnosticSeverity severity = diagnostic.getSeverity();
  if (severity == DiagnosticSeverity::Error &&
      !diagnostic.getLocation()->findInstanceOf<FileLineColLoc>()) {
    StringRef node = getNodeName(diagnostic.getLocation());
    (void)report(makeError((node.empty() ? "" : "node '" + node.str() + "': ") +
                           diagnostic.str()));
    diagnostic.getLocation()->walk([&](Location part) {
      if (auto name = dyn_cast<NameLoc>(part))
        handler({Message::FaultyNode, "", name.getName().getValue()});
      return WalkResult::advance();
    });
    return;
  }
  quoted.clear();
  quoter.emitDiagnostic(diagnostic);
  handler({severity == DiagnosticSeverity::Error ? Message::Error
                                                 : Message::Information,
           "", StringRef(quoted).rtrim('\n')});
}

void Session::inform(function_ref<void(raw_ostream &)> print) const {
  std::string text;
  llvm::raw_string_ostream stream(text);
  print(stream);
  for (StringRef line : llvm::split(text, '\n'))
    if (!line.empty())
      handler({Message::Information, "", line});
}

Expected<std::unique_ptr<llvm::MemoryBuffer>> weft::readText(StringRef path) {
  auto text = llvm::MemoryBuffer::getFileOrSTDIN(path);
  if (text.getError() == std::errc::no_such_file_or_directory)
    return makeError("the file does not exist");
  if (!text)
    return makeError("the file cannot be read: " + text.getError().message());
  if (Error error = rejectImpostor((*text)->getBuffer()))
    return makeError("the file " + llvm::toString(std::move(error)));
  // Windows editors add a byte order mark, which MLIR's parser does not take.
  if (StringRef rest = (*text)->getBuffer(); rest.consume_front("\xEF\xBB\xBF"))
    return llvm::MemoryBuffer::getMemBufferCopy(rest,
                                                (*text)->getBufferIdentifier());
  return std::move(*text);
}

/// Parses only the attributes of the module that `text` starts with.
static DictionaryAttr parseModuleAttributes(StringRef text,
                                            MLIRContext *context) {
  while ((text = text.ltrim()).starts_with("//"))
    text = text.split('\n').second;
  if (!text.consume_front("module attributes"))
    return nullptr;
  ScopedDiagnosticHandler silence(context, [](Diagnostic &) {});
  size_t length = 0;
  return dyn_cast_if_present<DictionaryAttr>(
      parseAttribute(text.split('\n').first, context, Type(), &length));
}

static Error checkVersion(DictionaryAttr attributes) {
  auto version =
      attributes ? attributes.getAs<IntegerAttr>(versionAttrName) : nullptr;
  if (!version || !version.getValue().sgt(formatVersion))
    return Error::success();
  return makeError("the file has format version " +
                   Twine(version.getValue().getLimitedValue()) +
                   ", which is newer than this Weft's " + Twine(formatVersion));
}

OwningOpRef<ModuleOp> Session::parse(std::unique_ptr<llvm::MemoryBuffer> text) {
  if (nestsTooDeeply(text->getBuffer())) {
    (void)report(makeError(
        "the file's brackets, operators or aliases nest more than 1000 deep"));
    return nullptr;
  }
  // The version is read first, as a newer file may not even parse.
  if (failed(report(
          checkVersion(parseModuleAttributes(text->getBuffer(), &context)))))
    return nullptr;
  if (sources.getNumBuffers() == 0)
    sources.AddNewSourceBuffer(std::move(text), SMLoc());
  OwningOpRef<ModuleOp> module = parseSourceFile<ModuleOp>(sources, &context);
  if (!module ||
      failed(report(checkVersion(module.get()->getAttrDictionary()))))
    return nullptr;
  isImported = holdsStableHLO(*module);
  if (isImported) {
    if (failed(importStableHLO(*module)))
      return nullptr;
    module->removeSymNameAttr();
    module.get()->setAttr(versionAttrName,
                          Builder(&context).getI64IntegerAttr(formatVersion));
  }
  Error error = attachSideFile(*module, path);
  // In a pipe there is no folder to look in, and most passes need no weights.
  if (path == "-")
    llvm::consumeError(std::move(error));
  else if (failed(report(std::move(error))))
    return nullptr;
  return module;
}

OwningOpRef<ModuleOp> Session::loadOnnx() { return importOnnx(path, context); }

OwningOpRef<ModuleOp> Session::loadMlir() {
  Expected<std::unique_ptr<llvm::MemoryBuffer>> text = readText(path);
  if (!text) {
    (void)report(text.takeError());
    return nullptr;
  }
  return parse(std::move(*text));
}
