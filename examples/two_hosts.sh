#!/usr/bin/env bash
# Runs a small sharded decoder on two "hosts" that talk over TCP only, and compares
# its outputs with those of one process.
#
# The hosts are network namespaces joined by a veth pair. They live inside an
# unprivileged `unshare`, so they need no root, cannot reach the real network,
# and vanish with all their processes when the script ends.
#
# Usage: examples/two_hosts.sh [--bin FOLDER] [OPT_TOOL_FLAGS]
# The flags must make two ranks; the default is --tensor-parallel=2.
set -euo pipefail
# shellcheck source=utils/common.sh
source "$(dirname "$0")/../utils/common.sh"

subnet=192.0.2.0/24
first=192.0.2.1
second=192.0.2.2
isolate=(unshare --map-root-user --net --uts --pid --mount-proc --kill-child)

# Runs the command as one rank on each host. This process is the first host.
run_on_two_hosts() {
  hostname first
  mkfifo "$TMPDIR/ready"
  unshare --net --uts sh -c 'hostname second; echo; exec sleep infinity' >"$TMPDIR/ready" &
  local other=$!
  read -r <"$TMPDIR/ready"
  local on_second=(nsenter --target "$other" --net --uts)

  ip link add wire type veth peer name wire netns "$other"
  local configure='link set lo up\naddress add %s/24 dev wire\nlink set wire up\n'
  # shellcheck disable=SC2059
  {
    printf "$configure" "$first" | ip -batch -
    printf "$configure" "$second" | "${on_second[@]}" ip -batch -
  }

  # Open MPI calls this as it would ssh: with a host, and then a command line.
  printf '#!/bin/sh\nshift\nexec %s sh -c "$*"\n' "${on_second[*]}" >"$TMPDIR/login"
  chmod +x "$TMPDIR/login"

  # Each host would bind its rank to its first core, which here is the same core.
  mpirun --allow-run-as-root -n 2 --host "$first,$second" --bind-to none \
    --mca plm_rsh_agent "$TMPDIR/login" --mca pml ob1 --mca btl tcp,self \
    --mca btl_tcp_if_include "$subnet" --mca oob_tcp_if_include "$subnet" "$@"
  awk '$1 == "wire:" { print "The link carried " $2 " bytes in and " $10 " out." }' /proc/net/dev
}

if [[ ${1-} == --inside ]]; then
  run_on_two_hosts "${@:2}"
  exit
fi

bin=$root/build/bin
if [[ ${1-} == --bin ]]; then
  bin=$(realpath "${2:?--bin needs a folder}")
  shift 2
fi
(($#)) || set -- --tensor-parallel=2

PATH=$PATH:/usr/sbin:/sbin
for tool in "$bin/opt-tool" "$bin/weft-run" mpirun ip unshare nsenter; do
  command -v "$tool" >/dev/null || fail "$tool is missing"
done
"${isolate[@]}" true || fail "this system does not let you make namespaces"

folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
python=$root/utils/python.sh
run=("$bin/weft-run" --inputs "$folder/inputs" --threads 1)

"$python" "$root/examples/tiny_transformer/generate.py" "$folder"
"$bin/opt-tool" "$folder/model.onnx" -o "$folder/whole.so"
"$bin/opt-tool" "$folder/model.onnx" "$@" -o "$folder/split.so"
"${run[@]}" "$folder/whole.so" --outputs "$folder/expected"
TMPDIR=$folder "${isolate[@]}" "$BASH" "$0" --inside \
  "${run[@]}" "$folder/split.so" --outputs "$folder/outputs"
"$python" "$root/examples/tiny_transformer/compare.py" "$folder" --expected "$folder/expected"
