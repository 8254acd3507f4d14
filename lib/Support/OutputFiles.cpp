//===- OutputFiles.cpp - Files that appear together -----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Support/OutputFiles.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Signals.h"

#include <fcntl.h>
#include <filesystem>
#include <unistd.h>

using namespace mlir;
using namespace mlir::weft;
namespace fs = llvm::sys::fs;
namespace paths = llvm::sys::path;

/// An alias is the name of a staging folder, a dot, and the file's own name.
static constexpr llvm::StringLiteral stagingPrefix = ".weft-";

static StringRef getFolder(StringRef path) {
  return paths::has_parent_path(path) ? paths::parent_path(path) : ".";
}

/// Unlike `real_path`, this also follows a link to a file that is yet to be.
static std::string followLinks(StringRef path) {
  constexpr int mostLinks = 40;
  std::filesystem::path target = path.str();
  std::error_code code;
  for (int i = 0; i < mostLinks && std::filesystem::is_symlink(target, code);
       ++i)
    target = target.parent_path() / std::filesystem::read_symlink(target, code);
  return target;
}

static std::error_code syncToDisk(const Twine &path) {
  int file = ::open(path.str().c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0)
    return llvm::errnoAsErrorCode();
  // Some file systems have nothing to sync, and say so.
  std::error_code code = fsync(file) != 0 && errno != EINVAL && errno != ENOTSUP
                             ? llvm::errnoAsErrorCode()
                             : std::error_code();
  close(file);
  return code;
}

/// Gives `file` the mode and the owner of `model`, if that exists, and syncs
/// it.
static std::error_code finishLike(const std::string &file, StringRef model) {
  if (std::error_code code = syncToDisk(file))
    return code;
  fs::file_status old;
  if (fs::status(model, old))
    return {};
  // Only root may give a file away, and others only to a group of theirs.
  if (chown(file.c_str(), old.getUser(), old.getGroup()) != 0)
    std::ignore = chown(file.c_str(), -1, old.getGroup());
  llvm::ErrorOr<fs::perms> mode = fs::getPermissions(file);
  return mode && *mode == old.permissions()
             ? std::error_code()
             : fs::setPermissions(file, old.permissions());
}

/// Hard links cannot leave a file system, and some have none.
static std::error_code duplicate(StringRef from, const std::string &to) {
  if (!fs::create_hard_link(from, to))
    return {};
  std::error_code code;
  std::filesystem::copy_file(from.str(), to, code);
  return code ? code : syncToDisk(to);
}

//===----------------------------------------------------------------------===//
// Writing
//===----------------------------------------------------------------------===//

llvm::ErrorOr<std::string> OutputFiles::stage(StringRef folder,
                                              const Twine &name) {
  auto found = staging.find(folder.str());
  if (found == staging.end()) {
    llvm::ErrorOr<ScratchFolder> made =
        ScratchFolder::create(folder, stagingPrefix);
    if (!made)
      return made.getError();
    found = staging.emplace(folder, std::move(*made)).first;
  }
  return found->second.getFile(name.str());
}

Expected<std::string> OutputFiles::reserve(StringRef path) {
  if (fs::is_directory(path))
    return makeError("cannot write '" + path + "': it is a folder");
  for (const std::string &input : inputs)
    if (fs::equivalent(input, path))
      return makeError("cannot write '" + path + "': it is an input");
  // Renaming would replace the device itself.
  if (isDevice(path))
    return path.str();
  if (std::string known = getTemporaryPath(path); !known.empty())
    return known;
  for (const Entry &entry : entries)
    if (fs::is_symlink_file(entry.path) || fs::is_symlink_file(path))
      if (fs::equivalent(entry.path, path))
        return makeError("cannot write '" + path +
                         "': it is the same file as '" + entry.path + "'");

  llvm::ErrorOr<std::string> temporary =
      stage(getFolder(path), paths::filename(path));
  if (!temporary)
    return makeWriteError(path, temporary.getError());
  llvm::sys::RemoveFileOnSignal(*temporary);
  entries.push_back({path.str(), *temporary});
  return *temporary;
}

Error OutputFiles::write(StringRef path, Contents contents) {
  Expected<std::string> temporary = reserve(path);
  if (!temporary)
    return temporary.takeError();
  return writeFile(*temporary, contents);
}

void OutputFiles::addPart(StringRef whole, StringRef part) {
  if (getTemporaryPath(part).empty())
    return;
  for (Entry &entry : entries) {
    entry.hasParts |= entry.path == whole;
    entry.isPart |= entry.path == part;
  }
}

std::string OutputFiles::getAlias(StringRef part) const {
  return (paths::filename(paths::parent_path(getTemporaryPath(part))) + "." +
          paths::filename(part))
      .str();
}

bool OutputFiles::isAlias(StringRef path) {
  return paths::filename(path).starts_with(stagingPrefix);
}

Error OutputFiles::writeStandIn(StringRef whole, Contents contents) {
  for (Entry &entry : entries)
    if (entry.path == whole && entry.hasParts)
      return writeFile(entry.standIn = entry.temporary + ".stand-in", contents);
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

//===----------------------------------------------------------------------===//
// Committing
//===----------------------------------------------------------------------===//

/// Moves `source` to where `path` leads. Without a source, the file is removed.
std::error_code OutputFiles::replace(StringRef path, StringRef source) {
  Change change{followLinks(path), std::nullopt};
  llvm::ErrorOr<std::string> spare =
      stage(getFolder(change.path), stagingPrefix + Twine(stagedCount++));
  if (!spare)
    return spare.getError();
  std::string moved = source.str();
  if (!source.empty() && change.path != path)
    if (std::error_code code = duplicate(source, moved = *spare + ".new"))
      return code;
  if (fs::exists(change.path))
    if (std::error_code code =
            duplicate(change.path, change.backup.emplace(*spare)))
      return code;
  std::error_code code =
      source.empty() ? fs::remove(change.path) : fs::rename(moved, change.path);
  if (!code)
    changes.push_back(std::move(change));
  return code;
}

Error OutputFiles::syncFolders() {
  for (const auto &[folder, scratch] : staging)
    // A folder that may be written but not read cannot be synced.
    if (std::error_code code = syncToDisk(folder);
        code && code != std::errc::permission_denied)
      return makeWriteError(folder, code);
  return Error::success();
}

Error OutputFiles::installStandIns() {
  for (const Entry &entry : entries) {
    if (!entry.isPart)
      continue;
    std::string alias =
        (getFolder(entry.path) + "/" + getAlias(entry.path)).str();
    changes.push_back({alias, std::nullopt});
    if (std::error_code code =
            duplicate(entry.hasParts ? entry.standIn : entry.temporary, alias))
      return makeWriteError(entry.path, code);
  }
  if (Error error = syncFolders())
    return error;
  // A whole is written after its parts.
  for (const Entry &entry : llvm::reverse(entries))
    if (entry.hasParts)
      if (std::error_code code = replace(entry.path, entry.standIn))
        return makeWriteError(entry.path, code);
  return syncFolders();
}

Error OutputFiles::install() {
  for (const Entry &entry : entries)
    for (const std::string &file : {entry.temporary, entry.standIn})
      if (!file.empty())
        if (std::error_code code = finishLike(file, entry.path))
          return makeWriteError(entry.path, code);

  if (llvm::any_of(entries, [](const Entry &entry) {
        return entry.hasParts && fs::exists(entry.path);
      }))
    if (Error error = installStandIns())
      return error;
  for (const Entry &entry : entries) {
    if (entry.hasParts)
      if (Error error = syncFolders())
        return error;
    if (std::error_code code = replace(entry.path, entry.temporary))
      return makeWriteError(entry.path, code);
  }
  return syncFolders();
}

/// Those of killed runs go too, as what named them has been replaced.
void OutputFiles::removeAliases() {
  llvm::StringSet<> parts;
  for (const Entry &entry : entries)
    if (entry.isPart)
      parts.insert(
          (getFolder(entry.path) + "/" + paths::filename(entry.path)).str());
  if (parts.empty())
    return;
  for (const auto &[folder, scratch] : staging) {
    std::error_code code;
    for (fs::directory_iterator file(folder, code), end; file != end && !code;
         file.increment(code)) {
      StringRef name =
          paths::filename(file->path()).substr(1).split('.').second;
      if (isAlias(file->path()) && parts.contains(folder + "/" + name.str()))
        (void)fs::remove(file->path());
    }
  }
}

Error OutputFiles::commit() {
  Error error = install();
  if (!error) {
    removeAliases();
    return error;
  }
  // If a step cannot be undone, the stand-in still needs its aliases.
  for (const Change &change : llvm::reverse(changes))
    if (change.backup ? fs::rename(*change.backup, change.path)
                      : fs::remove(change.path))
      break;
  return error;
}
