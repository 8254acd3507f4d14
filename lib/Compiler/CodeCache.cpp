//===- CodeCache.cpp - Compiled models that are kept ----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Compiler/CodeCache.h"
#include "weft/Compiler/Options.h"
#include "weft/Run/CompiledModel.h"
#include "weft/Weights/Weights.h"
#include "llvm/Support/CachePruning.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/xxhash.h"
#include "llvm/TargetParser/Host.h"
#include <dlfcn.h>
#include <link.h>
#include <sys/stat.h>

using namespace mlir;
using namespace mlir::weft;

namespace fs = llvm::sys::fs;
namespace path = llvm::sys::path;

static constexpr uint64_t mostBytes = uint64_t(16) << 30;
/// With less room than this beyond twice the model's size, nothing is kept.
static constexpr uint64_t spareBytes = uint64_t(1) << 30;

static std::string hash(StringRef bytes) {
  llvm::XXH128_hash_t digest =
      llvm::xxh3_128bits(llvm::arrayRefFromStringRef(bytes));
  return llvm::formatv("{0:x-16}{1:x-16}", digest.high64, digest.low64);
}

/// Returns nothing for what is no ordinary file.
static std::string hashFile(StringRef path) {
  MappedFile file;
  if (!fs::is_regular_file(path) ||
      llvm::errorToBool(mapFile(path).moveInto(file)))
    return "";
  std::string digests;
  forEachWindow(file->getBuffer(),
                [&](StringRef window) { digests += hash(window); });
  return hash(digests);
}

/// Returns the library or the program that holds this code.
static std::string findOwnFile() {
  Dl_info info;
  link_map *object = nullptr;
  dladdr1(reinterpret_cast<void *>(&findOwnFile), &info,
          reinterpret_cast<void **>(&object), RTLD_DL_LINKMAP);
  return object && *object->l_name ? object->l_name
                                   : fs::getMainExecutable(nullptr, nullptr);
}

/// Returns what matters of a model's name. That of MLIR chooses its weights.
static std::string describeName(StringRef model) {
  if (!isMlirPath(model))
    return path::extension(model).str();
  return llvm::formatv("{0} {1}", path::filename(model),
                       fs::exists(getSideFilePath(model)));
}

static std::string describeCompiler() {
  fs::file_status program;
  (void)fs::status(findOwnFile(), program);
  SmallVector<std::string> facts = {
      llvm::sys::getHostCPUName().str(), std::to_string(program.getSize()),
      std::to_string(
          program.getLastModificationTime().time_since_epoch().count())};
  for (const auto &[name, isPresent] : llvm::sys::getHostCPUFeatures())
    if (isPresent)
      facts.push_back(name.str());
  llvm::sort(facts);
  return llvm::join(facts, ",");
}

/// Links stay in the path, since they may come to point elsewhere.
static std::string getListedPath(StringRef modelPath, StringRef file) {
  StringRef folder = path::parent_path(modelPath), rest = file;
  bool isInside = folder.empty()
                      ? path::is_relative(file)
                      : rest.consume_front(folder) && rest.consume_front("/");
  return isInside ? rest.str() : getPathFrom(modelPath, file);
}

/// A rename counts as a change.
static bool hasChangedSince(const std::string &file,
                            llvm::sys::TimePoint<> time) {
  struct stat status;
  return stat(file.c_str(), &status) != 0 ||
         llvm::sys::toTimePoint(status.st_ctim.tv_sec, status.st_ctim.tv_nsec) >
             time;
}

CodeCache::CodeCache(StringRef modelPath, StringRef settings)
    : modelPath(modelPath) {
  SmallString<256> root(
      llvm::sys::Process::GetEnv("WEFT_CACHE_DIR").value_or(""));
  if (root.empty() && path::cache_directory(root))
    path::append(root, "weft", "compiled");
  std::string contents =
      modelPath.starts_with("/dev/") ? "" : hashFile(modelPath);
  if (root.empty() || contents.empty() ||
      fs::create_directories(root, /*IgnoreExisting=*/true, fs::owner_all))
    return;
  folder = root.str();
  // Only files with this prefix are pruned.
  listPath = folder + "/llvmcache-" +
             hash(contents + describeName(modelPath) + describeCompiler() +
                  settings.str());
}

/// `list` has a line for each data file, with its path from the model's folder.
std::string CodeCache::getLibraryPath(StringRef list) const {
  std::string digests;
  for (StringRef name : llvm::split(list, '\n')) {
    SmallString<256> file(path::parent_path(modelPath));
    path::append(file, name);
    digests += name.empty() ? "" : hashFile(file) + ";";
  }
  return listPath + "-" + hash(digests) + ".so";
}

std::string CodeCache::find() const {
  MappedFile list;
  if (listPath.empty() || llvm::errorToBool(mapFile(listPath).moveInto(list)))
    return "";
  std::string library = getLibraryPath(list->getBuffer());
  // One that is cut short is replaced.
  MappedFile file;
  return !llvm::errorToBool(mapFile(library).moveInto(file)) &&
                 endsLikeModel(file->getBuffer())
             ? library
             : "";
}

FailureOr<std::string>
CodeCache::store(ArrayRef<std::string> dataFiles,
                 function_ref<LogicalResult(StringRef)> compile) const {
  std::string list;
  uint64_t bytes = 0;
  for (StringRef file :
       llvm::concat<const std::string>(dataFiles, ArrayRef(modelPath))) {
    uint64_t size = 0;
    if (fs::file_size(file, size) || file.contains('\n'))
      return std::string();
    bytes += size;
    list += file == modelPath ? "" : getListedPath(modelPath, file) + "\n";
  }
  llvm::ErrorOr<fs::space_info> space = fs::disk_space(folder);
  if (listPath.empty() || !space || space->available < 2 * bytes + spareBytes)
    return std::string();
  llvm::CachePruningPolicy policy;
  policy.MaxSizeBytes = mostBytes;
  policy.Interval = std::chrono::seconds(bytes > mostBytes / 256 ? 0 : 1200);
  llvm::pruneCache(folder, policy);

  OutputFiles files;
  std::string library = getLibraryPath(list), temporary;
  if (llvm::errorToBool(files.reserve(library).moveInto(temporary)))
    return std::string();
  if (failed(compile(temporary)))
    return failure();
  for (const std::string &file :
       llvm::concat<const std::string>(dataFiles, ArrayRef(modelPath)))
    if (hasChangedSince(file, start))
      return std::string();
  Error error = files.write(listPath, [&](raw_ostream &stream) {
    stream << list;
    return Error::success();
  });
  return llvm::errorToBool(error ? std::move(error) : files.commit()) ? ""
                                                                      : library;
}
