#!/usr/bin/env bash
# Installs what is missing, builds Weft and runs its tests.
#
# Usage: utils/test.sh [OPTIONS FOR lit, such as --filter=Import]
set -euo pipefail
# shellcheck source=utils/common.sh
source "$(dirname "$0")/common.sh"
cd "$root"

utils/setup.sh
utils/build.sh

results=build/test/results.json
rm -f "$results"
status=0
"$venv/bin/lit" --succinct --verbose --output "$results" "$@" build/test || status=$?
[[ -f $results ]] || fail "lit ran no tests"
"$venv/bin/python" utils/count_results.py "$results"
exit "$status"
