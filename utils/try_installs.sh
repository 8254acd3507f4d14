#!/usr/bin/env bash
# Tries the ways of installing Weft, each in an empty folder outside the checkout,
# on a small transformer whose outputs are compared with ONNX Runtime's.
#
# Usage: utils/try_installs.sh [WAY ...]      (by default all of them)
#
#   wheel    pip wheel, then pip install into a new environment
#   bundle   utils/build_wheel.sh, then pip install in a Debian root with only Python
#   git      pip install from a git URL, which takes the last commit
#   cmake    cmake --install, then examples/outside_compiler against that
#   deb      cpack, then apt-get install in a bare Debian root
#   readme   the README's two commands on the last commit, in a bare Debian root
#
# bundle, deb and readme need root and debootstrap, and use this host's apt sources.
# cmake and deb run utils/build.sh, unless WEFT_BUILD_DIR names a finished build. If
# WEFT_CHAT_MODEL names a model's folder, bundle also asks it a question.
set -euo pipefail
# shellcheck source=utils/common.sh
source "$(dirname "$0")/common.sh"

all_ways=(wheel bundle git cmake deb readme)
readme_commands=(utils/example.sh utils/test.sh)
build=$(realpath -m "${WEFT_BUILD_DIR:-$root/build}")

step() {
  printf '\n$ %s\n' "$*" >&2
  "$@"
}

make_example() {
  step "$root/utils/python.sh" "$root/examples/tiny_transformer/generate.py" "$1"
}

compare_outputs() {
  step "$root/utils/python.sh" "$root/examples/tiny_transformer/compare.py" "$1"
  rm -r "$1/outputs"
}

try_tools() {
  local bin=$1
  make_example example
  step "$bin/opt-tool" example/model.onnx -o example/model.so
  step "$bin/weft-run" example/model.so --inputs example/inputs --outputs example/outputs
  compare_outputs example
}

try_pip_install() {
  step env/bin/pip install --quiet "$1"
  try_tools env/bin
  step env/bin/python -I - <<'PYTHON'
from pathlib import Path

import numpy as np
import weft

assert weft.get_plugin_path().is_relative_to(Path("env").resolve())
assert Path(weft.__file__).with_name("py.typed").exists()
weft.optimize("example/model.onnx", "example/out.mlir")
session = weft.Session("example/out.mlir")
feeds = {i.name: np.load(f"example/inputs/{i.name}.npy") for i in session.get_inputs()}
Path("example/outputs").mkdir()
for output, values in zip(session.get_outputs(), session.run(None, feeds), strict=True):
    np.save(f"example/outputs/{output.name}.npy", values)
PYTHON
  compare_outputs example
}

try_wheel() {
  step "$venv/bin/python" -m venv env
  step env/bin/pip wheel --no-deps --wheel-dir dist "$root"
  try_pip_install dist/weft-*.whl
}

try_git() {
  step "$venv/bin/python" -m venv env
  try_pip_install "git+$("$venv/bin/python" -c \
    'import pathlib, sys; print(pathlib.Path(sys.argv[1]).as_uri())' "$root")"
}

build_weft() {
  [[ -n ${WEFT_BUILD_DIR:-} ]] || step "$root/utils/build.sh"
}

try_cmake() {
  build_weft
  step "$venv/bin/cmake" --install "$build" --prefix "$PWD/prefix" >install.log
  try_tools prefix/bin
  cp -r "$root/examples/outside_compiler" .
  step "$venv/bin/cmake" -S outside_compiler -B build -G Ninja --log-level=WARNING \
    -DCMAKE_C_COMPILER=clang-22 -DCMAKE_CXX_COMPILER=clang++-22 \
    -DCMAKE_PREFIX_PATH="$PWD/prefix"
  step "$venv/bin/cmake" --build build
  step prefix/bin/opt-tool example/model.onnx --O0 -o example/imported.mlir
  step build/outside-compiler example/imported.mlir >lowered.mlir
  local kernel
  for kernel in rope attention; do
    grep -q "call @[a-z_.]*$kernel" lowered.mlir ||
      fail "the outside compiler calls no kernel for $kernel"
  done
}

# The mounts and processes of a command end with it, however it ends.
isolated() {
  unshare --mount --pid --fork --kill-child --mount-proc "$@"
}

# Of the host's environment, only the way to its packages is passed on.
in_debian() {
  local name kept=()
  for name in {http,https,no}_proxy {HTTP,HTTPS,NO}_PROXY PIP_INDEX_URL; do
    [[ -z ${!name:-} ]] || kept+=("$name=${!name}")
  done
  [[ ! -f debian/etc/host-certificates.crt ]] || kept+=(PIP_CERT=/etc/host-certificates.crt)
  # shellcheck disable=SC2016
  isolated sh -ec '
    mount -t proc proc debian/proc
    mount -t tmpfs tmpfs debian/dev/shm
    mount -t devpts -o newinstance,ptmxmode=666 devpts debian/dev/pts
    exec chroot debian "$@"' sh \
    env -i HOME=/root PATH=/usr/sbin:/usr/bin:/sbin:/bin DEBIAN_FRONTEND=noninteractive \
    "${kept[@]}" "$@"
}

make_debian() {
  local release mirror proxy='' file
  # shellcheck source=/dev/null
  release=$(source /etc/os-release && echo "${VERSION_CODENAME:-}")
  # shellcheck disable=SC2016
  mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' \
    "Release: $release" "Component: main" | sed -n 1p)
  [[ -n $mirror ]] || fail "this host's apt sources have no mirror for '$release'"
  eval "$(apt-config shell proxy "Acquire::${mirror%%:*}::Proxy")"
  echo "Making a bare Debian $release"
  isolated env ${proxy:+"${mirror%%:*}_proxy=$proxy"} \
    debootstrap --variant=minbase "$release" debian "$mirror" >debootstrap.log 2>&1 ||
    fail "debootstrap failed:" "$(tail debootstrap.log)"

  rm debian/etc/apt/sources.list
  for file in /etc/apt/sources.list /etc/apt/sources.list.d/*.{list,sources} \
    /etc/apt/{keyrings,trusted.gpg.d}/* /usr/share/keyrings/* /etc/hosts /etc/pip.conf; do
    [[ ! -f $file ]] || install -D -m 644 "$file" "debian$file"
  done
  local settings=debian/etc/apt/apt.conf.d/99host
  apt-config dump | sed -En '/^Acquire::(https?::Proxy|Check-)/Ip' >"$settings"
  if [[ -f /etc/ssl/certs/ca-certificates.crt ]]; then
    cp /etc/ssl/certs/ca-certificates.crt debian/etc/host-certificates.crt
    echo 'Acquire::https::CaInfo "/etc/host-certificates.crt";' >>"$settings"
  fi
}

try_deb() {
  build_weft
  step "$venv/bin/cpack" --config "$build/CPackConfig.cmake" -B "$PWD/dist"
  step dpkg-deb --field dist/weft_*.deb Depends Recommends
  make_debian
  cp dist/weft_*.deb debian/tmp/weft.deb
  step in_debian apt-get update -qq
  step in_debian apt-get install -y -qq --no-install-recommends /tmp/weft.deb >apt.log
  [[ -z $(find debian/usr/lib -name 'libmpi.so*') ]] || fail "the package requires MPI"
  [[ -s debian/usr/share/doc/weft/copyright ]] || fail "the package has no licence"
  make_example debian/example
  step in_debian opt-tool /example/model.onnx -o /example/model.so
  step in_debian weft-run /example/model.so --inputs /example/inputs --outputs /example/outputs
  compare_outputs debian/example
}

try_bundle() {
  step "$root/utils/build_wheel.sh" dist
  step "$venv/bin/auditwheel" show dist/weft-*.whl
  step du --si dist/weft-*.whl
  [[ -z $(find dist -size +100000000c) ]] || fail "the wheel has more than 100 MB"
  make_debian
  step in_debian apt-get update -qq
  step in_debian apt-get install -y -qq --no-install-recommends python3-venv >apt.log
  [[ -z $(find debian/usr -name 'libLLVM*' -o -name 'libprotobuf*' -o -name 'ld.*lld*') ]] ||
    fail "the Debian root has what the wheel should bring"
  cp dist/weft-*.whl debian/tmp
  step in_debian python3 -m venv /env
  step in_debian /env/bin/pip install --quiet "/tmp/$(basename dist/weft-*.whl)" onnxruntime
  make_example debian/example
  step in_debian /env/bin/opt-tool /example/model.onnx -o /example/model.so --verify
  step in_debian /env/bin/weft-run /example/model.so --inputs /example/inputs \
    --outputs /example/outputs
  compare_outputs debian/example
  step in_debian /env/bin/python - <<'PYTHON'
import onnxruntime as ort
import weft

ort.register_execution_provider_library("WeftExecutionProvider", weft.get_provider_path())
options = ort.SessionOptions()
options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
devices = [d for d in ort.get_ep_devices() if d.ep_name == "WeftExecutionProvider"]
options.add_provider_for_devices(devices, {})
ort.InferenceSession("/example/model.onnx", options, enable_fallback=False)
PYTHON
  [[ -n ${WEFT_CHAT_MODEL:-} ]] || return 0
  cp -rL "$WEFT_CHAT_MODEL" debian/chat
  step in_debian /env/bin/weft chat /chat "What is the capital of France?" --temperature 0
}

try_readme() {
  local command
  make_debian
  step git clone --quiet --no-hardlinks "$root" debian/weft
  for command in "${readme_commands[@]}"; do
    grep -q "^$command" debian/weft/README.md || fail "the README no longer gives $command"
    step in_debian env --chdir=/weft "$command"
  done
}

ways=("$@")
((${#ways[@]})) || ways=("${all_ways[@]}")
for way in "${ways[@]}"; do
  [[ $way != *' '* && " ${all_ways[*]} " == *" $way "* ]] ||
    fail "there is no way called '$way'; choose from: ${all_ways[*]}"
  if [[ $way == bundle || $way == deb || $way == readme ]]; then
    ((EUID == 0)) || fail "'$way' needs root"
    command -v debootstrap >/dev/null || fail "'$way' needs the package debootstrap"
  fi
done
[[ -x $venv/bin/python || ${ways[*]} == readme ]] || fail "run utils/setup.sh first"

scratch=$(mktemp -d -t weft-installs.XXXXXX)
trap 'rm -rf --one-file-system "$scratch"' EXIT
trap 'exit 130' INT TERM

results=()
status=0
for way in "${ways[@]}"; do
  printf '\n== %s\n' "$way"
  mkdir "$scratch/$way"
  # As the condition of an `if`, the subshell would go on after an error.
  set +e
  (
    set -e
    cd "$scratch/$way"
    "try_$way"
  )
  ended=$?
  set -e
  if ((ended == 0)); then results+=("$way: passed"); else results+=("$way: FAILED") status=1; fi
  rm -rf --one-file-system "${scratch:?}/$way"
done
printf '%s\n' '' "${results[@]}"
exit "$status"
