#!/usr/bin/env bash
# Builds a wheel that needs no LLVM, MLIR, linker or protobuf where it is installed.
#
# Usage: utils/build_wheel.sh [FOLDER]      (by default dist)
set -euo pipefail
# shellcheck source=utils/common.sh
source "$(dirname "$0")/common.sh"
folder=$(realpath -m "${1:-$root/dist}")

"$root/utils/setup.sh" "$root/utils/requirements-wheel.txt"
"$root/utils/build.sh" --target all WeftBundle

scratch=$(mktemp -d -t weft-wheel.XXXXXX)
trap 'rm -rf "$scratch"' EXIT
export PATH=$venv/bin:$PATH
cd "$root"
WEFT_BUNDLE_FROM=$root/build python -m hatchling build --target wheel --directory "$scratch"
auditwheel repair --wheel-dir "$folder" "$scratch"/weft-*.whl
