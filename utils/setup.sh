#!/usr/bin/env bash
# Installs whatever is missing of: the system packages, a Python environment
# and ONNX's C++ library. Only the first needs root.
#
# Usage: utils/setup.sh [MORE_REQUIREMENTS.txt ...]
set -euo pipefail
# shellcheck source=utils/common.sh
source "$(dirname "$0")/common.sh"

apt_packages=(
  libmlir-22-dev mlir-22-tools llvm-22-dev llvm-22-tools
  clang-22 clang-tidy-22 clang-format-22 lld-22 ninja-build ccache
  libprotobuf-dev protobuf-compiler libzstd-dev zlib1g-dev python3-venv
  libclc-22 libopenmpi-dev openmpi-bin libdlpack-dev chromium
)

# These run the tests of the kernels for Arm.
[[ $(uname -m) != x86_64 ]] || apt_packages+=(qemu-user libstdc++-12-dev-arm64-cross)

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

install_apt_packages() {
  local package missing=() unavailable=()
  for package in "${apt_packages[@]}"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0

  if ((EUID != 0)) && ! command -v sudo >/dev/null; then
    fail "packages are missing and there is no sudo. As root, run:" \
      "apt-get update && apt-get install ${missing[*]}"
  fi
  echo "Installing ${missing[*]}"
  # One unreachable source fails the update, though the others may be enough.
  as_root apt-get update -qq || echo "warning: apt-get update failed" >&2
  for package in "${missing[@]}"; do
    [[ $(apt-cache show "$package" 2>/dev/null) ]] || unavailable+=("$package")
  done
  if ((${#unavailable[@]})); then
    fail "this system's apt sources do not offer: ${unavailable[*]}" \
      "Debian 12 has LLVM 22 in its security updates; later releases may need backports." \
      "Enable a source that has these packages, then run this again."
  fi
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

has_header() {
  clang++-22 -E -x c++ - <<<"#include <$1>" &>/dev/null
}

check_system_without_apt() {
  local program header missing=()
  for program in clang-22 clang++-22 ninja ccache protoc; do
    command -v "$program" >/dev/null || missing+=("the program $program")
  done
  command -v ld.lld-22 >/dev/null || command -v ld.lld >/dev/null ||
    missing+=("the linker lld")
  [[ -f $mlir_dir/MLIRConfig.cmake ]] ||
    missing+=("MLIR 22 with its tools (set MLIR_DIR to the folder of MLIRConfig.cmake)")
  if command -v clang++-22 >/dev/null; then
    for header in google/protobuf/message_lite.h zstd.h zlib.h dlpack/dlpack.h; do
      has_header "$header" || missing+=("the header $header, with its library")
    done
  fi
  ((${#missing[@]} == 0)) ||
    fail "this script installs packages only with apt. Please install:" "${missing[@]}"
}

find_python() {
  local python
  for python in python3 /usr/bin/python3 python3.{11..14}; do
    if "$python" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' &>/dev/null; then
      echo "$python"
      return
    fi
  done
  fail "Python 3.11 or later, with its venv module, is missing"
}

install_python_packages() {
  local python file
  if ! "$venv/bin/python" -c 'import pip' &>/dev/null; then
    python=$(find_python)
    echo "Creating $venv"
    "$python" -m venv --clear "$venv"
  fi
  local pip_install=("$venv/bin/python" -m pip install --quiet --disable-pip-version-check)
  for file in "$@"; do
    # Without an index, pip succeeds only if there is nothing to fetch.
    if ! "${pip_install[@]}" --no-index -r "$file" &>/dev/null; then
      echo "Installing the Python packages in $file"
      "${pip_install[@]}" -r "$file"
    fi
  done
}

# The tests also load ONNX output in this release, the first that takes NumPy 2.
install_older_onnxruntime() {
  local release=1.19.2 folder=$WEFT_CACHE/older-onnxruntime
  [[ -d $folder/onnxruntime-$release.dist-info ]] && return
  echo "Installing ONNX Runtime $release in $folder"
  rm -rf "$folder" "$folder.partial"
  if "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-deps \
    --target "$folder.partial" "onnxruntime==$release"; then
    mv "$folder.partial" "$folder"
  else
    echo "warning: its test will be skipped; it has wheels only up to Python 3.12" >&2
  fi
}

install_onnx_library() {
  [[ -f $onnx_root/lib/libonnx.a && -d $onnx_root/include/onnx ]] && return
  echo "Building ONNX's C++ library; this takes a few minutes, once"
  local site_packages work=$onnx_root.partial
  site_packages=$("$venv/bin/python" -c 'import sysconfig; print(sysconfig.get_path("platlib"))')
  rm -rf "$work"
  "$venv/bin/cmake" -S "$root/cmake/onnx" -B "$work/build" -G Ninja --log-level=WARNING \
    -DCMAKE_CXX_COMPILER=clang++-22 \
    -DONNX_SOURCE_ROOT="$site_packages" \
    -DCMAKE_INSTALL_PREFIX="$work/prefix" \
    -DCMAKE_INSTALL_MESSAGE=NEVER
  "$venv/bin/cmake" --build "$work/build" --target install
  # Renamed last, so that an interrupted build is never taken for a whole one.
  rm -rf "$onnx_root"
  mv "$work/prefix" "$onnx_root"
  rm -rf "$work"
}

fetch_onnxruntime_headers() {
  [[ -d $onnxruntime_headers ]] ||
    "$venv/bin/python" "$root/utils/fetch_onnxruntime_headers.py" \
      "$onnxruntime_version" "$onnxruntime_headers" ||
    echo "warning: without ONNX Runtime's headers, the provider is left out" >&2
}

# Checkouts share the cache, so they take turns to change it.
mkdir -p "$WEFT_CACHE"
if command -v flock >/dev/null; then
  exec 9>"$WEFT_CACHE/setup.lock"
  flock 9
fi

if command -v apt-get >/dev/null && command -v dpkg-query >/dev/null; then
  install_apt_packages
else
  check_system_without_apt
fi
install_python_packages "$root/requirements.txt" "$@"
install_older_onnxruntime
install_onnx_library
fetch_onnxruntime_headers
