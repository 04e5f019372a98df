#!/bin/bash
# The image's health check. It asks the probe port, which answers whatever --listen and TLS are set to.
set -eu
host=${AFTERMATH_HTTP_LISTEN%:*} port=${AFTERMATH_HTTP_LISTEN##*:}
host=${host//[][]/} # Linux takes 0.0.0.0 and :: to mean loopback here.

exec 3<>"/dev/tcp/$host/$port"
printf 'GET /readyz HTTP/1.0\r\n\r\n' >&3
read -r _ status _ <&3
echo "/readyz: $status"
[[ $status == 200 ]]
