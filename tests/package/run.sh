#!/usr/bin/env bash
# Installs a build, moves the installation, builds this folder against it, and runs that with the installed server.
#
#   run.sh CMAKE BUILD_DIR [CMAKE_FLAGS...]
set -euo pipefail
cmake=$1 build=$2
scratch=$(mktemp -d /tmp/aftermath-package.XXXXXX)
trap 'jobs -p | xargs -r kill; wait; rm -rf "$scratch"' EXIT

"$cmake" --install "$build" --prefix "$scratch/first"
mv "$scratch/first" "$scratch/prefix"
cp -r "$(dirname "$0")" "$scratch/source"
"$cmake" -S "$scratch/source" -B "$scratch/build" -Daftermath_ROOT="$scratch/prefix" "${@:3}"
"$cmake" --build "$scratch/build"

address=unix:$scratch/socket
"$scratch/prefix/bin/aftermath-server" --listen "$address" --device cpu &
diff <(printf '%s kept 1 2\n' kernels 'fixed size' client) <("$scratch/build/uses-aftermath" "$address")
"$scratch/prefix/bin/aftermath" health --server "$address"
