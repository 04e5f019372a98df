#!/usr/bin/env bash
# Checks the Dockerfile on a machine with no Docker engine and no access to an image registry. Buildah runs its steps in
# a chroot, over stand-ins for its two base images, and tests/deploy/try-image.sh starts the result. Needs root.
set -euo pipefail
cd "$(dirname "$0")/.."
work=$PWD/build-image
tools=$PWD/.deps/image
mkdir -p "$work/tmp"
export TMPDIR=$work/tmp BUILDAH_FORMAT=docker BUILDAH_ISOLATION=chroot # The OCI format has no health check.
policy=(--signature-policy "$tools/etc/containers/policy.json")

buildah() { command buildah --root "$work/storage" --runroot "$work/run" "$@"; }

# Makes the image that the Dockerfile names with PATTERN, by calling FILL with its empty root.
stand_in() {
  local name container
  name=$(grep -om 1 "docker.io/[a-z]*/$1:[^ ]*" Dockerfile)
  buildah images "$name" &>/dev/null && return
  container=$(buildah from "${policy[@]}" scratch)
  "$2" "$(buildah mount "$container")"
  buildah config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$container"
  buildah commit "${policy[@]}" --quiet --rm "$container" "$name"
}

# Without the hook, Debian 12 brings all of Perl to merge /usr.
fill_debian() {
  mmdebstrap --quiet --variant minbase --hook-dir /usr/share/mmdebstrap/hooks/merged-usr \
    --dpkgopt=path-exclude=/usr/share/{doc,info,locale,man}/\* bookworm - |
    tar --extract --directory "$1"
}

# Its makers' image holds conda-forge's build too.
fill_micromamba() { install -D "$tools/bin/micromamba" "$1/bin/micromamba"; }

stand_in debian fill_debian
stand_in micromamba fill_micromamba

# The build trusts the certificate authorities that were added to this machine, such as a proxy's. It keeps this
# shell's limits, which Buildah would otherwise try to raise.
buildah build "${policy[@]}" --pull=never --layers --network host --build-arg "JOBS=${JOBS:-}" --tag aftermath \
  --ulimit "nofile=$(ulimit -Hn)" --ulimit "nproc=$(ulimit -Hu | sed s/unlimited/-1/)" \
  --volume /usr/local/share/ca-certificates:/usr/local/share/ca-certificates:ro "$@" .

container=$(buildah from "${policy[@]}" --pull=never aftermath)
trap 'buildah rm "$container" >/dev/null' EXIT
buildah inspect --type image aftermath | jq .Docker.config >"$work/config.json"
tests/deploy/try-image.sh "$(buildah mount "$container")" "$work/config.json"
