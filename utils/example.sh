#!/usr/bin/env bash
# Installs what is missing, builds Weft, then optimises and runs a small
# transformer and compares its outputs with ONNX Runtime's.
set -euo pipefail
cd "$(dirname "$0")/.."

step() {
  printf '\n$ %s\n' "$*"
  "$@"
}

utils/setup.sh
utils/build.sh

example=build/example
rm -rf "$example"
step utils/python.sh examples/tiny_transformer/generate.py "$example"
step build/bin/opt-tool "$example/model.onnx" -o "$example/out.mlir"
step build/bin/weft-run "$example/out.mlir" --inputs "$example/inputs" --outputs "$example/outputs"
step utils/python.sh examples/tiny_transformer/compare.py "$example"
printf '\nThe optimised model is in %s\n' "$example/out.mlir"
