#!/usr/bin/env bash
# Copies the libraries that a folder's programs need into its lib/, and strips both. The folder then runs anywhere
# with the same or a newer glibc.
#
#   scripts/stage.sh FOLDER
set -euo pipefail
root=$1

mapfile -t binaries < <(find "$root" -type f -executable ! -name aftermath-bench ! -name '*.sh' ! -name '*.py')
mkdir -p "$root/lib"
cp "$(dirname "$0")/../LICENSE" "$root"

# glibc belongs to the machine: it must match the loader.
ldd "${binaries[@]}" | sed -n 's/.* => \(\/.*\) (0x.*/\1/p' | sort -u |
  grep -Ev '/lib(c|m|dl|rt|pthread|resolv)\.so' | xargs -d '\n' -I {} cp --dereference {} "$root/lib"
strip --strip-unneeded "${binaries[@]}" "$root"/lib/*.so*
