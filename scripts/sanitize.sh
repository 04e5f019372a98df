#!/usr/bin/env bash
# Runs the kernel tests of an unpacked bundle under compute-sanitizer, on every core. Arguments choose among its tools:
#
#   ./sanitize.sh [memcheck] [racecheck] [initcheck] [synccheck]
set -uo pipefail
tests=$(dirname "$(realpath "$0")")/bin/aftermath-kernels-tests
export PATH=$PATH:/usr/local/cuda/bin
(($#)) || set -- memcheck racecheck initcheck
shards=${JOBS:-$(nproc)}
logs=$(mktemp -d)
trap 'rm -rf "$logs"' EXIT

# Tests named Large are too slow under a sanitizer.
run_shard() {
  local tool=$1
  # The tests otherwise fill memory with junk, which would count as initialising it.
  [[ $tool != initcheck ]] || export AFTERMATH_TEST_FRESH_MEMORY=1
  GTEST_TOTAL_SHARDS=$shards GTEST_SHARD_INDEX=$2 compute-sanitizer --tool "$tool" --error-exitcode 1 \
    "$tests" --gtest_brief=1 --gtest_filter='*Cuda*-*Large*'
}

status=0
for tool; do
  SECONDS=0 failed=0 pids=()
  for ((shard = 0; shard < shards; ++shard)); do
    run_shard "$tool" $shard >"$logs/$shard" 2>&1 &
    pids+=($!)
  done
  for shard in "${!pids[@]}"; do
    wait "${pids[shard]}" || { ((++failed)) && cat "$logs/$shard"; }
  done
  passed=$(awk '/^\[  PASSED  \]/ { sum += $4 } END { print sum + 0 }' "$logs"/*)
  echo "$tool: $passed tests ran in $SECONDS s, and $failed of $shards shards found a fault"
  ((failed == 0 && passed > 0)) || status=1
done
exit $status
