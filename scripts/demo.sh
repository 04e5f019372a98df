#!/usr/bin/env bash
# Starts a server on a socket of its own, sends it a detection and a panoptic request, and stops it.
#
#   scripts/demo.sh BIN_DIR PICTURES_DIR
set -euo pipefail
bin=$1 pictures=$2
inputs=$(realpath --relative-to . "$(dirname "$0")/../client/demo")
scratch=$(mktemp -d /tmp/aftermath-demo.XXXXXX) # A socket's path must be short.
export AFTERMATH_SERVER=unix:$scratch/socket

"$bin/aftermath-server" --listen "$AFTERMATH_SERVER" >"$scratch/log" 2>&1 &
server=$!

finish() {
  local status=$?
  kill "$server" 2>/dev/null || true
  wait "$server" || status=$?
  ((status == 0)) || cat "$scratch/log" >&2
  rm -rf "$scratch"
  exit "$status"
}
trap finish EXIT

show() {
  printf '\n$ %s\n' "$*"
  "$@"
}

# The first start on a GPU other than Hopper compiles the kernels.
"$bin/aftermath" health --wait --timeout 120 >/dev/null
printf '\nA server is running at %s\n' "$AFTERMATH_SERVER"
"$bin/aftermath" info | grep ^device

mkdir -p "$pictures"
show "$bin/aftermath" detect "$inputs/head.npz" --layout yolov8 --num-classes 3 --input-height 640 --input-width 640 \
  --names "$inputs/names.txt" --image "$inputs/street.png" --draw "$pictures/detections.png"
show "$bin/aftermath" panoptic_merge "$inputs/maps.npz" --names "$inputs/names.txt" --draw "$pictures/panoptic.png"

printf '\nThe pictures are %s and %s.\n' "$pictures/detections.png" "$pictures/panoptic.png"
