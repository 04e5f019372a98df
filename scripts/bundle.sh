#!/usr/bin/env bash
# Packs the programs of a build, the test programs, the Python packages and their libraries for a machine with the same
# or a newer glibc.
#
#   scripts/bundle.sh BUILD_DIR
set -euo pipefail
build=$1
root=$build/bundle/aftermath

rm -rf "$root"
mkdir -p "$root/bin" "$root/lib"
cp "$build"/bin/aftermath* "$root/bin"
cp -r "$build"/lib/aftermath_{bench,engine} "$(dirname "$0")/../client/python/src/aftermath" "$root/lib"
cp "$(dirname "$0")"/{run-tests.sh,sanitize.sh} "$root"
"$(dirname "$0")/stage.sh" "$root"
if grpcurl=$(type -P grpcurl); then cp "$grpcurl" "$root/bin"; fi

tar --create --gzip --file "$build/aftermath.tar.gz" --directory "$build/bundle" --exclude __pycache__ aftermath
du -h "$build/aftermath.tar.gz"
