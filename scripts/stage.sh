#!/usr/bin/env bash
# Copies the libraries that a folder's programs need into its lib/, and strips both. The folder then runs anywhere
# with the same or a newer glibc.
#
#   scripts/stage.sh FOLDER
set -euo pipefail
root=$1

# glibc belongs to the machine: it must match the loader.
libraries_of() {
  ldd "$@" | sed -n 's/.* => \(\/.*\) (0x.*/\1/p' | sort -u | grep -Ev '/lib(c|m|dl|rt|pthread|resolv)\.so'
}

copy_into() {
  mkdir -p "$1"
  xargs -d '\n' -I {} cp --dereference {} "$1"
}

mapfile -t binaries < <(find "$root" -type f -executable ! -name aftermath-bench ! -name '*.sh' ! -name '*.py')
cp "$(dirname "$0")/../LICENSE" "$root"

libraries_of "${binaries[@]}" | copy_into "$root/lib"
# Python's process has one C++ runtime, which is the machine's. So the module looks only in a folder of its own.
engine=$root/lib/aftermath_engine
if [[ -d $engine ]]; then
  libraries_of "$engine"/_core.*.so | grep -Ev '/lib(stdc\+\+|gcc_s)\.so' | copy_into "$engine"
fi
strip --strip-unneeded "${binaries[@]}" "$root"/lib/*.so*
