#!/usr/bin/env bash
# Runs the C++ tests of a build with a sanitizer. Reports go to files, so that one from a server fails the run even if
# its test passes.
#
#   scripts/test-sanitized.sh BUILD_DIR [CTest's flags]
set -uo pipefail
build=$(realpath "$1")
shift
reports=$build/reports
rm -rf "$reports"
mkdir "$reports"

# Only protobuf marks the unused part of a container, and its library, which is not instrumented, leaves marks stale.
export ASAN_OPTIONS=log_path=$reports/address:detect_container_overflow=0
export UBSAN_OPTIONS=log_path=$reports/undefined:print_stacktrace=1
# gRPC, protobuf and Abseil are not instrumented, so their own synchronisation is invisible.
export TSAN_OPTIONS=log_path=$reports/thread:ignore_noninstrumented_modules=1
TSAN_OPTIONS+=:suppressions=$(realpath "$(dirname "$0")")/thread-sanitizer.supp

# The outside project of the Package test is built without a sanitizer, and so cannot link these libraries.
ctest --test-dir "$build" --output-on-failure --no-tests=error --timeout 1800 --exclude-regex '^Package\.' "$@"
status=$?
if compgen -G "$reports/*" >/dev/null; then
  tail -v -n +1 "$reports"/*
  exit 1
fi
exit $status
