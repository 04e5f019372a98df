#!/usr/bin/env bash
# Copies the licences of the conda packages that a folder's libraries came from, and of those that are compiled in.
#
#   scripts/licenses.sh LIBRARIES_FOLDER DESTINATION CONDA_PREFIX...
set -euo pipefail
libraries=$1 destination=$2
compiled_in='^(cli11|nlohmann_json|cuda-cccl_linux-64|cuda-cudart-static|cuda-nvtx-dev)-[0-9]'

mkdir -p "$destination"
for prefix in "${@:3}"; do
  for record in "$prefix"/conda-meta/*.json; do
    name=$(basename "$record" .json)
    [[ $name =~ $compiled_in ]] || grep -qFf <(find "$libraries" -name '*.so*' -printf '"lib/%f"\n') "$record" || continue
    package=$(grep -oP '"extracted_package_dir": "\K[^"]+' "$record")
    # GCC's packages install theirs.
    [[ -d $package/info/licenses ]] && licenses=$package/info/licenses || licenses=$package/share/licenses
    cp -rT "$licenses" "$destination/$name"
  done
done
