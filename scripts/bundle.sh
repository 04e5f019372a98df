#!/usr/bin/env bash
# Packs the programs of a build, the test programs and their libraries for a machine with the same or a newer glibc.
#
#   scripts/bundle.sh BUILD_DIR
set -euo pipefail
build=$1
root=$build/bundle/aftermath

rm -rf "$root"
mkdir -p "$root/bin" "$root/lib"
cp "$build"/bin/aftermath* "$root/bin"
cp -r "$build/lib/aftermath_bench" "$root/lib"
cp "$(dirname "$0")"/{run-tests.sh,sanitize.sh,../LICENSE} "$root"

mapfile -t binaries < <(find "$root" -type f -executable ! -name aftermath-bench ! -name '*.sh' ! -name '*.py')

# glibc belongs to the machine: it must match the loader.
ldd "${binaries[@]}" | sed -n 's/.* => \(\/.*\) (0x.*/\1/p' | sort -u |
  grep -Ev '/lib(c|m|dl|rt|pthread|resolv)\.so' | xargs -d '\n' -I {} cp --dereference {} "$root/lib"
if grpcurl=$(type -P grpcurl); then cp "$grpcurl" "$root/bin"; fi

strip --strip-unneeded "${binaries[@]}" "$root"/lib/*.so*
tar --create --gzip --file "$build/aftermath.tar.gz" --directory "$build/bundle" --exclude __pycache__ aftermath
du -h "$build/aftermath.tar.gz"
