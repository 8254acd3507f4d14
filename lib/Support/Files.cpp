//===- Files.cpp - Mapped inputs and all-or-nothing outputs ---------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Support/Files.h"

#include "llvm/Support/JSON.h"
#include "llvm/Support/Path.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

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
  constexpr size_t deepest = 1000;
  SmallString<64> open;
  // Operators and aliases nest too, without a bracket.
  size_t operators = 0, depth = 0;
  llvm::StringMap<size_t> aliasDepths;
  size_t *defined = nullptr;
  bool isQuoted = false;
  for (size_t i = 0; i < text.size() && depth <= deepest; ++i) {
    char next = text[i];
    StringRef rest = text.substr(i);
    size_t aliased = 0;
    if (isQuoted && next == '\\') {
      ++i;
    } else if (next == '"' || next == '\n') {
      isQuoted = !isQuoted && next == '"';
    } else if (isQuoted) {
      continue;
    } else if (rest.starts_with("//")) {
      i = std::min(text.find('\n', i), text.size());
    } else if (StringRef("([{<").contains(next)) {
      open.push_back(next);
    } else if (next == '>') {
      // It may also end an arrow, or be a comparison.
      if (open.ends_with("<") && text[i - 1] != '-')
        open.pop_back();
    } else if (StringRef(")]}").contains(next)) {
      while (!open.empty() && open.pop_back_val() == '<')
        ;
    } else if (StringRef("+-*").contains(next) || rest.starts_with("div") ||
               rest.starts_with("mod")) {
      ++operators;
    } else if (StringRef(",%@").contains(next)) {
      operators = 0;
    } else if (next == '#' || next == '!') {
      StringRef name = rest.take_front(rest.find_first_of(" \n=,<>()[]{}"));
      if (open.empty() && rest.substr(name.size()).ltrim().starts_with("="))
        defined = &aliasDepths[name];
      else
        aliased = aliasDepths.lookup(name);
      operators = 0;
      i += name.size() - 1;
    }
    depth = open.size() + operators + aliased;
    if (next == '@' || next == '%')
      defined = nullptr;
    if (defined)
      *defined = std::max(*defined, depth);
  }
  return depth > deepest;
}

Error weft::makeWriteError(StringRef path, std::error_code code) {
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

static constexpr size_t randomDigits = 6;

static int openFolder(const Twine &folder) {
  return ::open(folder.str().c_str(),
                O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

/// Removes the user's scratch folders in `parent` that no process has locked.
static void removeAbandoned(StringRef parent, StringRef prefix) {
  std::error_code code;
  for (fs::directory_iterator entry(parent, code), end; entry != end && !code;
       entry.increment(code)) {
    StringRef name = path::filename(entry->path());
    if (!name.consume_front(prefix) || name.size() != randomDigits ||
        !llvm::all_of(name, llvm::isHexDigit))
      continue;
    int folder = openFolder(entry->path());
    if (folder < 0)
      continue;
    fs::file_status status;
    if (!fs::status(folder, status) && status.getUser() == geteuid() &&
        flock(folder, LOCK_EX | LOCK_NB) == 0)
      (void)fs::remove_directories(entry->path());
    close(folder);
  }
}

llvm::ErrorOr<ScratchFolder> ScratchFolder::create(StringRef parent,
                                                   StringRef prefix) {
  SmallString<256> stem(parent.empty() ? "." : parent);
  (void)fs::make_absolute(stem);
  removeAbandoned(stem, prefix);
  path::append(stem, prefix);
  while (true) {
    SmallString<16> digits;
    fs::createUniquePath(std::string(randomDigits, '%'), digits,
                         /*MakeAbsolute=*/false);
    std::string folder = (stem + digits).str();
    std::error_code code =
        fs::create_directory(folder, /*IgnoreExisting=*/false, fs::owner_all);
    if (code == std::errc::file_exists)
      continue;
    if (code)
      return code;
    int lock = openFolder(folder);
    if (lock < 0 && errno != ENOENT)
      return llvm::errnoAsErrorCode();
    // Where a file system has no locks, nothing is pruned either.
    flock(lock, LOCK_EX);
    // Until it was locked, another run could take it for abandoned.
    if (fs::exists(folder))
      return ScratchFolder(folder, lock);
    close(lock);
  }
}

Expected<ScratchFolder> ScratchFolder::create() {
  SmallString<256> parent;
  path::system_temp_directory(/*erasedOnReboot=*/true, parent);
  llvm::ErrorOr<ScratchFolder> folder = create(parent, "weft-scratch-");
  if (!folder)
    return makeError("cannot make a temporary folder: " +
                     folder.getError().message());
  return std::move(*folder);
}

ScratchFolder::~ScratchFolder() {
  if (path.empty())
    return;
  (void)fs::remove_directories(path);
  close(lock);
}

std::string ScratchFolder::getFile(StringRef name) const {
  return (path + "/" + name).str();
}

std::string weft::toUTF8(StringRef text) {
  return llvm::json::isUTF8(text) ? text.str() : llvm::json::fixUTF8(text);
}
