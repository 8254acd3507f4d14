#!/usr/bin/env bash
# Fuzzes the readers of ONNX, safetensors and .npy files under the address and
# undefined-behaviour sanitizers. Needs utils/setup.sh and libclang-rt-22-dev.
# What fails is saved in build/fuzz/findings.
#
# Usage: utils/fuzz.sh [SECONDS FOR EACH] [READER ...]
set -euo pipefail
# shellcheck source=utils/common.sh
source "$(dirname "$0")/common.sh"
cd "$root"
seconds=${1:-60}
readers=("${@:2}")
((${#readers[@]})) || readers=(npy safetensors onnx)

"$venv/bin/cmake" -S . -B build/fuzz -G Ninja --log-level=WARNING \
  -DCMAKE_BUILD_TYPE=Release \
  -DCMAKE_C_COMPILER=clang-22 \
  -DCMAKE_CXX_COMPILER=clang++-22 \
  -DLLVM_USE_LINKER=lld \
  -DMLIR_DIR="$mlir_dir" \
  -DWEFT_ONNX_ROOT="$onnx_root" \
  -DPython3_EXECUTABLE="$venv/bin/python" \
  -DWEFT_ENABLE_FUZZERS=ON
"$venv/bin/cmake" --build build/fuzz --target "${readers[@]/#/fuzz-}"

"$venv/bin/python" utils/fuzzing/seeds.py build/fuzz/corpus
mkdir -p build/fuzz/findings
# MLIR and Protobuf are built without the sanitizers, which misleads these checks.
export ASAN_OPTIONS=allow_user_poisoning=0:detect_container_overflow=0:detect_leaks=0
for reader in "${readers[@]}"; do
  "build/fuzz/bin/fuzz-$reader" "build/fuzz/corpus/$reader" \
    -artifact_prefix="build/fuzz/findings/$reader-" -max_total_time="$seconds" \
    -max_len=8192 -timeout=20 -fork=1 -ignore_crashes=1 -ignore_timeouts=1 -ignore_ooms=1 ||
    true
done
[[ -z $(ls build/fuzz/findings) ]] || fail "there are findings in build/fuzz/findings"
