# shellcheck shell=bash disable=SC2034
# Sourced by the other scripts: where things live, and how to give up.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# Outside the checkout, so that a fresh clone reuses what took minutes to make.
export WEFT_CACHE=${WEFT_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/weft}
venv=$WEFT_CACHE/venv
onnx_root=$WEFT_CACHE/onnx-$(sed -n 's/^onnx==//p' "$root/requirements.txt")
onnxruntime_version=1.24.2
onnxruntime_headers=$WEFT_CACHE/onnxruntime-headers-$onnxruntime_version
mlir_dir=${MLIR_DIR:-/usr/lib/llvm-22/lib/cmake/mlir}

fail() {
  printf 'error: %s\n' "$1" >&2
  shift
  if (($#)); then printf '  %s\n' "$@" >&2; fi
  exit 1
}
