//===- Mappings.cpp - Files that are mapped into memory -------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Support/Mappings.h"
#include "weft/Support/Files.h"
#include "llvm/Support/Process.h"
#include <map>
#include <mutex>
#include <sys/mman.h>

using namespace mlir;
using namespace mlir::weft;

namespace fs = llvm::sys::fs;

namespace {
struct Mapping {
  const llvm::MemoryBuffer *buffer;
  /// Empty for a pipe, and for a file that is gone.
  std::string path;
};

/// MLIR keeps only the address of a weight, so that is what finds its file.
struct Registry {
  static Registry &get() {
    static auto *registry = new Registry;
    return *registry;
  }
  std::optional<Mapping> find(StringRef bytes) {
    std::lock_guard<std::mutex> lock(mutex);
    auto found = byStart.lower_bound(bytes.data());
    if (found == byStart.end() ||
        bytes.end() > found->second.buffer->getBufferEnd())
      return std::nullopt;
    return found->second;
  }

  std::mutex mutex;
  std::map<const char *, Mapping, std::greater<>> byStart;
};
} // namespace

static Expected<MappedFile> open(StringRef path, bool lasts) {
  if (fs::is_directory(path))
    return makeError("is a folder, not a file");
  auto buffer = llvm::MemoryBuffer::getFile(path, /*IsText=*/false,
                                            /*RequiresNullTerminator=*/false);
  if (buffer.getError() == std::errc::no_such_file_or_directory)
    return makeError("does not exist");
  if (!buffer)
    return makeError("cannot be read: " + buffer.getError().message());

  Registry &registry = Registry::get();
  std::lock_guard<std::mutex> lock(registry.mutex);
  registry.byStart[(*buffer)->getBufferStart()] = {buffer->get(),
                                                   lasts ? path.str() : ""};
  return MappedFile(buffer->release(), [&registry](llvm::MemoryBuffer *file) {
    std::lock_guard<std::mutex> lock(registry.mutex);
    registry.byStart.erase(file->getBufferStart());
    delete file;
  });
}

Expected<MappedFile> weft::mapFile(StringRef path) {
  return open(path, fs::is_regular_file(path) &&
                        !path.starts_with("/dev/fd/") && path != "/dev/stdin");
}

Expected<MappedFile>
weft::mapScratch(function_ref<void(raw_ostream &)> contents) {
  Expected<ScratchFolder> folder = ScratchFolder::create();
  if (!folder)
    return folder.takeError();
  std::string path = folder->getFile("data");
  if (Error error = writeFile(path, [&](raw_ostream &stream) {
        contents(stream);
        return Error::success();
      }))
    return error;
  return open(path, /*lasts=*/false);
}

std::optional<FilePlace> weft::findInFile(StringRef bytes) {
  std::optional<Mapping> mapping = Registry::get().find(bytes);
  if (!mapping || mapping->path.empty())
    return std::nullopt;
  return FilePlace{
      mapping->path, mapping->buffer->getBufferSize(),
      static_cast<uint64_t>(bytes.data() - mapping->buffer->getBufferStart())};
}

void weft::releasePages(StringRef bytes) {
  std::optional<Mapping> mapping = Registry::get().find(bytes);
  if (!mapping ||
      mapping->buffer->getBufferKind() != llvm::MemoryBuffer::MemoryBuffer_MMap)
    return;
  // The system maps the pages around one that is read, too.
  constexpr size_t neighbourhood = 2 << 20;
  StringRef whole = mapping->buffer->getBuffer();
  size_t offset = bytes.data() - whole.data();
  StringRef pages =
      whole.slice(llvm::alignDown(offset, neighbourhood),
                  llvm::alignTo(offset + bytes.size(), neighbourhood));
  madvise(const_cast<char *>(pages.data()), pages.size(), MADV_DONTNEED);
}

void weft::forEachWindow(StringRef bytes, function_ref<void(StringRef)> visit) {
  constexpr size_t window = 8 << 20;
  for (; !bytes.empty(); bytes = bytes.substr(window)) {
    visit(bytes.take_front(window));
    releasePages(bytes.take_front(window));
  }
}
