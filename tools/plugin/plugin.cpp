//===- plugin.cpp - Weft as a plugin for mlir-opt -------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "mlir/Tools/Plugins/DialectPlugin.h"
#include "mlir/Tools/Plugins/PassPlugin.h"
#include "weft/Dialect/Ops.h"
#include "weft/Registration.h"
#include "weft/StableHLO/StableHLO.h"

using namespace mlir;

extern "C" DialectPluginLibraryInfo mlirGetDialectPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "Weft", WEFT_VERSION,
          [](DialectRegistry *registry) {
            registry->insert<weft::WeftDialect>();
            weft::registerStableHLOStandIns(*registry);
          }};
}

extern "C" PassPluginLibraryInfo mlirGetPassPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "Weft", WEFT_VERSION,
          weft::registerPassesAndPipelines};
}
