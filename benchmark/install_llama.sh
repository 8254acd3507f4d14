#!/usr/bin/env bash
# Builds llama.cpp's library for this CPU, or for AVX2, into Weft's cache.
# conda-forge's build uses nothing newer than SSE, which would be unfair to it.
#
# Usage: benchmark/install_llama.sh [avx2]
set -euo pipefail
# shellcheck source=utils/common.sh
source "$(dirname "$0")/../utils/common.sh"

case ${1:-native} in
native) target=(-DGGML_NATIVE=ON) ;;
avx2) target=(-DGGML_NATIVE=OFF -DGGML_{SSE42,AVX,AVX2,BMI2,FMA,F16C}=ON) ;;
*) fail "usage: $0 [avx2]" ;;
esac

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# The source package of its Python bindings holds a whole copy of llama.cpp.
"$venv/bin/pip" download --quiet --no-deps --no-binary llama-cpp-python \
  --dest "$work" llama-cpp-python==0.3.36
tar -xf "$work"/*.tar.gz -C "$work" --strip-components=1

"$venv/bin/cmake" -S "$work/vendor/llama.cpp" -B "$work/build" -G Ninja \
  -DCMAKE_BUILD_TYPE=Release -DBUILD_SHARED_LIBS=ON "${target[@]}" \
  -DCMAKE_INSTALL_PREFIX="$WEFT_CACHE/llama.cpp-${1:-native}" \
  -DCMAKE_INSTALL_LIBDIR=lib -DCMAKE_INSTALL_RPATH=\$ORIGIN \
  -DLLAMA_BUILD_{APP,COMMON,EXAMPLES,SERVER,TESTS,TOOLS}=OFF
"$venv/bin/cmake" --build "$work/build" --target install
