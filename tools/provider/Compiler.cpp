//===- Compiler.cpp - Calls Weft's compiler in a process of its own -------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Compiler.h"

#include "Worker.h"
#include <csignal>
#include <dlfcn.h>
#include <fcntl.h>
#include <fstream>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

using namespace weft::provider;
namespace fs = std::filesystem;

ScratchFolder::ScratchFolder() {
  std::string name =
      fs::absolute(fs::temp_directory_path()) / "weft-provider-XXXXXX";
  if (!mkdtemp(name.data()))
    throw std::system_error(errno, std::generic_category(),
                            "cannot make " + name);
  path = name;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  fs::remove_all(path, ignored);
}

std::vector<std::string> Outcome::get(WeftMessageKind kind) const {
  std::vector<std::string> texts;
  for (const auto &[each, text] : messages)
    if (each == kind)
      texts.push_back(text);
  return texts;
}

std::string Outcome::describeErrors() const {
  std::string all;
  for (const std::string &error : get(WeftErrorMessage))
    all += (all.empty() ? "" : "; ") + error;
  return all;
}

static fs::path findWorker() {
  Dl_info self = {};
  dladdr(reinterpret_cast<void *>(&findWorker), &self);
  std::error_code ignored;
  return fs::canonical(self.dli_fname, ignored).parent_path() /
         "weft/compile-worker";
}

/// Found at load time, as the host may change its folder later.
static const fs::path worker = findWorker();

static void runWorker(std::vector<std::string> words, const fs::path &records,
                      const fs::path &complaints) {
  std::vector<char *> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string &word : words)
    arguments.push_back(word.data());
  arguments.push_back(nullptr);

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY,
                                   0);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, records.c_str(),
                                   O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_addopen(&files, STDERR_FILENO, complaints.c_str(),
                                   O_WRONLY | O_CREAT, 0600);
  pid_t child;
  int code = posix_spawn(&child, worker.c_str(), &files, nullptr,
                         arguments.data(), environ);
  posix_spawn_file_actions_destroy(&files);
  if (code != 0)
    throw std::system_error(code, std::generic_category(),
                            "cannot start " + worker.string());
  // A host that ignores SIGCHLD hides the status, so it is among the records.
  while (waitpid(child, nullptr, 0) < 0 && errno == EINTR) {
  }
}

Outcome weft::provider::compileApart(const std::string &input,
                                     const std::string &output,
                                     const std::vector<std::string> &options) {
  ScratchFolder scratch;
  std::vector<std::string> words = {worker, input, output};
  words.insert(words.end(), options.begin(), options.end());
  runWorker(std::move(words), scratch / "records", scratch / "complaints");

  Outcome outcome;
  std::ifstream records(scratch / "records");
  std::string text, source = input + ": ";
  for (char kind; records.get(kind) && std::getline(records, text, '\0');) {
    if (kind == statusRecord) {
      outcome.status = std::stoi(text);
      return outcome;
    }
    // The temporary file's name would mean nothing to a reader.
    if (kind == WeftErrorMessage && text.rfind(source, 0) == 0)
      text.erase(0, source.size());
    outcome.messages.emplace_back(static_cast<WeftMessageKind>(kind), text);
  }
  text.clear();
  std::getline(std::ifstream(scratch / "complaints"), text);
  outcome.messages.emplace_back(WeftErrorMessage,
                                "the compiler ended without a result" +
                                    (text.empty() ? "" : ": " + text));
  return outcome;
}
