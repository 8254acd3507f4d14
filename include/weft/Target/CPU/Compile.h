//===- Compile.h - Native code for a CPU ----------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_TARGET_CPU_COMPILE_H
#define WEFT_TARGET_CPU_COMPILE_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/PassManager.h"
#include "weft/Exec/Target.h"
#include "weft/Support/Errors.h"
#include "weft/Support/Files.h"

namespace mlir::weft {

struct NativeOptions {
  /// A name that LLVM knows, such as "x86-64-v3"; by default the host.
  std::string cpu;
  /// Without this every op is decomposed, and each primitive becomes a loop
  /// nest of its own. That plain path is the reference for the tuned one.
  bool tuned = true;
  /// Leaves out the code and the weights that this rank does not need.
  std::optional<int64_t> onlyRank = std::nullopt;
  /// Stores an f32 matrix in 16 bits if that changes no value.
  bool narrowsExactly = true;
  /// For another architecture: its triple, and the runtime, the portable
  /// kernels and the system's libraries as built for it.
  std::string triple = {};
  std::vector<std::string> linkedFiles = {};
};

void registerNativeDialects(DialectRegistry &registry);

/// Fails for a CPU that LLVM does not know.
Expected<std::shared_ptr<const exec::Target>>
createCPUTarget(const NativeOptions &options = {});

/// Compiles the function `main`, or the only one, to a shared library with the
/// interface of weft/Runtime/Model.h. Failures are reported as diagnostics.
LogicalResult compileNative(ModuleOp module, StringRef path,
                            const NativeOptions &options = {});

} // namespace mlir::weft

#endif // WEFT_TARGET_CPU_COMPILE_H
