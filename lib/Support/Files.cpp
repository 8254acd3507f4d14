//===- Files.cpp - Mapped inputs and all-or-nothing outputs ---------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Support/Files.h"

#include "llvm/Support/JSON.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Signals.h"

using namespace mlir;
using namespace mlir::weft;
namespace fs = llvm::sys::fs;
namespace path = llvm::sys::path;

Error weft::rejectImpostor(StringRef contents) {
  if (contents.empty())
    return makeError("is empty");
  StringRef text = contents.take_front(1024);
  text.consume_front("\xEF\xBB\xBF");
  text = text.ltrim();
  if (text.starts_with("version https://git-lfs"))
    return makeError("is a Git LFS pointer; fetch the real file with "
                     "'git lfs pull'");
  for (StringRef tag : {"<!doctype html", "<html", "<head", "<?xml", "<!--"})
    if (text.starts_with_insensitive(tag))
      return makeError("is a saved web page; download the raw file instead");
  return Error::success();
}

bool weft::nestsTooDeeply(StringRef text) {
  constexpr int deepest = 1000;
  int depth = 0;
  bool isQuoted = false;
  for (size_t i = 0; i < text.size() && depth <= deepest; ++i) {
    char next = text[i];
    if (isQuoted && next == '\\')
      ++i;
    else if (next == '"' || next == '\n')
      isQuoted = !isQuoted && next == '"';
    else if (!isQuoted && llvm::is_contained({'(', '[', '{'}, next))
      ++depth;
    else if (!isQuoted && llvm::is_contained({')', ']', '}'}, next))
      depth = std::max(depth - 1, 0);
  }
  return depth > deepest;
}

static Error makeWriteError(StringRef path, std::error_code code) {
  return makeError("cannot write '" + path + "': " + code.message());
}

Error weft::writeFile(StringRef path,
                      function_ref<Error(raw_ostream &)> contents,
                      fs::OpenFlags flags) {
  std::error_code code;
  llvm::raw_fd_ostream stream(path, code, flags);
  if (code)
    return makeWriteError(path, code);
  Error error = contents(stream);
  stream.close();
  code = stream.error();
  stream.clear_error();
  if (error || !code)
    return error;
  return makeWriteError(path, code);
}

bool weft::isDevice(StringRef path) {
  fs::file_status status;
  return !fs::status(path, status) && fs::is_other(status);
}

OutputFiles::~OutputFiles() {
  for (const std::string &folder : stagingFolders)
    (void)fs::remove_directories(folder);
}

Expected<std::string> OutputFiles::reserve(StringRef target) {
  if (fs::is_directory(target))
    return makeError("cannot write '" + target + "': it is a folder");
  for (const std::string &input : inputs)
    if (fs::equivalent(input, target))
      return makeError("cannot write '" + target + "': it is an input");
  // Renaming would replace the device itself.
  if (isDevice(target))
    return target.str();

  StringRef folder = path::parent_path(target);
  auto sibling = llvm::find_if(entries, [&](const Entry &entry) {
    return path::parent_path(entry.path) == folder;
  });
  SmallString<256> temporary;
  if (sibling != entries.end()) {
    temporary = path::parent_path(sibling->temporary);
  } else {
    SmallString<256> prefix(folder);
    path::append(prefix, ".weft");
    (void)fs::make_absolute(prefix);
    if (std::error_code code = fs::createUniqueDirectory(prefix, temporary))
      return makeWriteError(target, code);
    stagingFolders.emplace_back(temporary);
  }
  path::append(temporary, path::filename(target));
  llvm::sys::RemoveFileOnSignal(temporary);
  entries.push_back({target.str(), std::string(temporary)});
  return std::string(temporary);
}

Error OutputFiles::write(StringRef path,
                         function_ref<Error(raw_ostream &)> contents) {
  Expected<std::string> temporary = reserve(path);
  if (!temporary)
    return temporary.takeError();
  return writeFile(*temporary, contents);
}

Error OutputFiles::commit() {
  for (const Entry &entry : entries)
    if (std::error_code code = fs::rename(entry.temporary, entry.path))
      return makeWriteError(entry.path, code);
  return Error::success();
}

SmallVector<std::string> OutputFiles::getPaths() const {
  return llvm::map_to_vector(entries,
                             [](const Entry &entry) { return entry.path; });
}

std::string OutputFiles::getTemporaryPath(StringRef path) const {
  for (const Entry &entry : entries)
    if (entry.path == path)
      return entry.temporary;
  return "";
}

Expected<ScratchFolder> ScratchFolder::create() {
  SmallString<256> folder;
  if (std::error_code code = fs::createUniqueDirectory("weft", folder))
    return makeError("cannot make a temporary folder: " + code.message());
  return ScratchFolder(folder);
}

ScratchFolder::~ScratchFolder() {
  if (!path.empty())
    (void)fs::remove_directories(path);
}

std::string ScratchFolder::getFile(StringRef name) const {
  return (path + "/" + name).str();
}

std::string weft::toUTF8(StringRef text) {
  return llvm::json::isUTF8(text) ? text.str() : llvm::json::fixUTF8(text);
}
