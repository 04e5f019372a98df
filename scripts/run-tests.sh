#!/usr/bin/env bash
# Runs every test program of an unpacked bundle, on the GPU too if there is one. Arguments go to GoogleTest:
#
#   AFTERMATH_TESTDATA=DIR ./run-tests.sh --gtest_filter='*Nms*'
set -uo pipefail
here=$(dirname "$(realpath "$0")")
export PATH=$here/bin:$PATH

failed=()
for program in "$here"/bin/aftermath-*-tests; do
  echo "== ${program##*/}"
  "$program" --gtest_brief=1 "$@" || failed+=("${program##*/}")
done
if ((${#failed[@]})); then
  echo "Failed: ${failed[*]}"
  exit 1
fi
echo "Every test program passed."
