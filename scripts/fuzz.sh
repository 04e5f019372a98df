#!/usr/bin/env bash
# Runs libFuzzer on each target in turn, or on those named. What it learns, and any input that fails, stays in
# BUILD_DIR/fuzz/TARGET, and the next run goes on from there.
#
#   scripts/fuzz.sh BUILD_DIR SECONDS [TARGET...]
set -uo pipefail
fuzzer=$1/bin/aftermath-fuzz root=$1/fuzz seconds=$2
shift 2
targets=("$@")
(($#)) || mapfile -t targets < <("$fuzzer")
((${#targets[@]})) || exit 1

# See test-sanitized.sh about containers.
export ASAN_OPTIONS=detect_container_overflow=0 UBSAN_OPTIONS=print_stacktrace=1
TIMEFORMAT='%0U %0S'
failures=0
for target in "${targets[@]}"; do
  folder=$root/$target
  mkdir -p "$folder/corpus"
  # A header of a NumPy file may claim 2 GiB, which is reserved and never touched.
  cpu=$({ time "$fuzzer" --target="$target" --seeds="$folder/corpus" -max_total_time="$seconds" -timeout=25 \
    -entropic_scale_per_exec_time=1 -malloc_limit_mb=2048 -print_final_stats=1 -artifact_prefix="$folder/" "$folder/corpus" &>"$folder/log"; } 2>&1)
  status=$?
  runs=$(sed -n 's/^stat::number_of_executed_units: *//p' "$folder/log")
  edges=$(grep -o ' cov: [0-9]*' "$folder/log" | tail -n 1)
  outcome=clean
  ((status == 0)) || outcome="FAILED, see $folder/log" failures=$((failures + 1))
  printf '%-22s %5d CPU seconds %10d runs %6d edges  %s\n' "$target" $((${cpu/ /+})) "$runs" "${edges##* }" "$outcome"
done
((failures == 0))
