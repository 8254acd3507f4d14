#!/usr/bin/env bash
# Configures build/ if that has not been done, and builds. Needs utils/setup.sh.
#
# Usage: utils/build.sh [OPTIONS FOR cmake --build]
set -euo pipefail
# shellcheck source=utils/common.sh
source "$(dirname "$0")/common.sh"
cd "$root"

[[ -x $venv/bin/cmake && -d $onnx_root ]] || fail "run utils/setup.sh first"

# These let ccache keep what is built with the precompiled header.
export CCACHE_BASEDIR=$root
export CCACHE_NOHASHDIR=1
export CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime

# A new pin or a moved cache changes these paths.
[[ -d $onnxruntime_headers ]] || onnxruntime_headers=
if [[ ! -f build/build.ninja ]] || ! grep -qF "=$onnx_root" build/CMakeCache.txt ||
  ! grep -qF "=$onnxruntime_headers" build/CMakeCache.txt; then
  "$venv/bin/cmake" -S . -B build -G Ninja \
    -DCMAKE_BUILD_TYPE=Release \
    -DCMAKE_C_COMPILER=clang-22 \
    -DCMAKE_CXX_COMPILER=clang++-22 \
    -DCMAKE_CXX_COMPILER_LAUNCHER=ccache \
    -DLLVM_USE_LINKER=lld \
    -DMLIR_DIR="$mlir_dir" \
    -DWEFT_ONNX_ROOT="$onnx_root" \
    -DWEFT_ONNXRUNTIME_HEADERS="$onnxruntime_headers" \
    -DPython3_EXECUTABLE="$venv/bin/python"
fi
"$venv/bin/cmake" --build build "$@"
