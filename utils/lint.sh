#!/usr/bin/env bash
# Checks formatting, lint and types, and reports every check that fails.
# clang-tidy reads generated headers, so run utils/build.sh first.
set -uo pipefail
# shellcheck source=utils/common.sh
source "$(dirname "$0")/common.sh"
cd "$root" || exit

git rev-parse --git-dir &>/dev/null || fail "linting needs git and a git checkout"
failed=()

check() {
  local name=$1
  shift
  echo "== $name"
  "$@" || failed+=("$name")
}

# New files count too, so that they are checked before their first commit.
list_files() {
  local file
  git ls-files --cached --others --exclude-standard -- "$@" | while read -r file; do
    [[ -f $file ]] && echo "$file"
  done
}

mapfile -t cpp_files < <(list_files '*.cpp' '*.h' '*.c')
mapfile -t python_files < <(list_files '*.py')
mapfile -t typed_files < <(list_files '*.py' ':!test'; list_files 'test/support/*.py')

check "clang-format" clang-format-22 --dry-run --Werror "${cpp_files[@]}"
check "ruff check" "$venv/bin/ruff" check --no-cache "${python_files[@]}"
check "ruff format" "$venv/bin/ruff" format --no-cache --diff "${python_files[@]}"
check "mypy" "$venv/bin/mypy" --cache-dir "$WEFT_CACHE/mypy" "${typed_files[@]}"
check "clang-tidy" "$venv/bin/python" utils/tidy.py --cache "$WEFT_CACHE/tidy"

((${#failed[@]} == 0)) || fail "these checks failed:" "${failed[@]}"
