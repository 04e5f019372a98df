#!/usr/bin/env bash
# Starts an image's files as a container engine would: as the image's user, with its environment, on a read-only root,
# with no privileges, no GPU and no network but its own loopback. Needs root.
#
#   try-image.sh ROOT_FOLDER CONFIG_JSON
set -euo pipefail
root=$1 config=$2
readonly most_bytes=250000000 architectures="100 120 75 80 86 89 90"

check() {
  local what=$1
  shift
  "$@" || { echo "FAILED: $what" >&2 && exit 1; }
  echo "ok: $what"
}

mapfile -t environment < <(jq -r '.Env[]' "$config")
mapfile -t entrypoint < <(jq -r '.Entrypoint[]' "$config")
mapfile -t health_check < <(jq -r '.Healthcheck.Test[1:][]' "$config")
IFS=: read -r user group < <(jq -r .User "$config")
as_user=(/usr/bin/setpriv --reuid "$user" --regid "$group" --clear-groups --inh-caps=-all --no-new-privs
  /usr/bin/env --ignore-environment "${environment[@]}")
container=(bwrap --ro-bind "$root" / --proc /proc --dev /dev --unshare-pid --unshare-net --unshare-ipc --as-pid-1)

scratch=$(mktemp -d)
server=
trap '[[ -z $server ]] || kill -KILL "$server"; rm -rf "$scratch"' EXIT

inside() { nsenter --target "$server" --mount --net --pid --ipc --root --wd "${as_user[@]}" "$@"; }

refuses_plaintext() {
  ! timeout 60 "${container[@]}" "${as_user[@]}" "${entrypoint[@]}" 2>"$scratch/refusal" &&
    grep -q -- --allow-plaintext "$scratch/refusal"
}

call() { inside aftermath "$@" "${identity[@]}" --tls-ca /mnt/cert; }

becomes_healthy() {
  for _ in {1..120}; do
    inside "${health_check[@]}" 2>/dev/null && return
    sleep 0.5
  done
  return 1
}

is_unhealthy() { ! inside "${health_check[@]}"; }

bytes=$(du --summarize --bytes "$root" | cut -f 1)
check "$((bytes / 1000000)) MB unpacked, of which $(du --summarize --block-size MB "$root/opt" | cut -f 1) is ours" \
  test "$bytes" -lt $most_bytes
built=$(cuobjdump --list-elf "$root/opt/aftermath/bin/aftermath-server" | grep -oP 'sm_\K\d+' | sort -u | xargs)
check "machine code for $built" test "$built" = "$architectures"
check "it holds no CUDA library" test -z "$(find "$root" -name 'libcud*')"
check "the user is not root" test "$user" -ne 0
check "it does not serve plaintext unasked" refuses_plaintext

# One certificate serves as the server's, the client's and their authority.
openssl req -x509 -newkey rsa:2048 -noenc -subj /CN=aftermath -addext subjectAltName=IP:127.0.0.1 \
  -keyout "$scratch/key" -out "$scratch/cert" 2>/dev/null
chown -R "$user" "$scratch"
identity=(--tls-cert /mnt/cert --tls-key /mnt/key)
"${container[@]}" --ro-bind "$scratch" /mnt "${as_user[@]}" "${entrypoint[@]}" \
  "${identity[@]}" --tls-client-ca /mnt/cert --drain-delay-ms 5000 &
engine=$!
until server=$(pgrep --parent $engine); do
  kill -0 $engine
  sleep 0.1
done

check "the health check passes" becomes_healthy
check "it serves on the CPU" grep -q '^device.* cpu' <(call info)
kept=$(call nms --json --boxes '[[0,0,9,9],[0,0,9,8]]' --scores '[0.5,0.9]' --iou-threshold 0.5)
check "it answers a request over mutual TLS" jq --exit-status '.indices == [1]' <<<"$kept"
kill -TERM "$server"
sleep 1
check "the health check fails while it drains" is_unhealthy
check "it exits with 0" wait $engine
server=
