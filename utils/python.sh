#!/usr/bin/env bash
# Runs Python with the project's packages, its helpers and the built tools in reach.
#
# Usage: utils/python.sh SCRIPT.py [ARGUMENTS]
set -euo pipefail
# shellcheck source=utils/common.sh
source "$(dirname "$0")/common.sh"

[[ -x $venv/bin/python ]] || fail "run utils/setup.sh first"
export PATH=$root/build/bin:$PATH
export PYTHONPATH=$root:$root/test
export PYTHONDONTWRITEBYTECODE=1
exec "$venv/bin/python" "$@"
