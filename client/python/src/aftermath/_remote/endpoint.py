"""Where a server is, how channels to it are made, and what its failures mean."""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import grpc

from aftermath._remote import fork
from aftermath._remote.wire import Method
from aftermath.errors import AftermathError, InvalidArgumentError, from_status
from aftermath.tls import Credentials, Tls, from_environment

MAX_PORT = 65535
# gRPC's longer form of host:port, which may name a DNS server.
DNS_PREFIX = re.compile("^dns://[^/]*/")
# How gRPC says that it reached no server. Its asyncio and blocking channels have no common way to ask.
NOT_CONNECTED = re.compile("failed to connect|all backends failing|resolving|resolution failed")
# How it says that something did answer, but TLS failed or only one end speaks it.
NO_HANDSHAKE = re.compile("handshake|verification|socket closed|reset by peer|broken pipe", re.IGNORECASE)
OUTPUT_BYTES_KEY = "aftermath-output-bytes"

# Operators have no side effects, so any call may be repeated. Five attempts are the most that gRPC allows.
# gRPC answers CANCELLED to one that crosses a stopping server's GOAWAY; the caller's own cancelling is never retried.
RETRY_POLICY: dict[str, Any] = {
    "maxAttempts": 5,
    "initialBackoff": "0.01s",
    "maxBackoff": "1s",
    "backoffMultiplier": 3,
    "retryableStatusCodes": ["UNAVAILABLE", "CANCELLED"],
}
SERVICE_CONFIG = {
    "loadBalancingConfig": [{"round_robin": {}}],
    "methodConfig": [{"name": [{}], "retryPolicy": RETRY_POLICY}],
}
CHANNEL_OPTIONS: dict[str, int | str] = {
    "grpc.service_config": json.dumps(SERVICE_CONFIG),
    "grpc.service_config_disable_resolution": 1,
    # By default gRPC takes replies of 4 MiB, and retries only requests below 256 KiB.
    "grpc.max_receive_message_length": -1,
    "grpc.per_rpc_retry_buffer_size": 2**31 - 1,
    # By default a server that comes back can go unnoticed for two minutes.
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1000,
    # By default new servers behind a name can go unnoticed for 30 s.
    "grpc.dns_min_time_between_resolutions_ms": 1000,
    # A proxy in the environment is meant for the internet, not for the caller's tensors.
    "grpc.enable_http_proxy": 0,
    # Otherwise channels with equal options share one connection.
    "grpc.use_local_subchannel_pool": 1,
}
# A connection that goes silent is replaced within twice this time. The server allows a ping every 5 s.
PING_MS = 8000


class GrpcCall(NamedTuple):
    method: Method
    request: bytes
    traceparent: str = ""


class Failure(NamedTuple):
    """Why a call gave no response. It is a value, so that it can be passed between threads and decided on later."""

    status: str
    message: str
    output_bytes: int = 0
    """How much space the outputs need, if the request offered too little."""

    def error(self) -> AftermathError:
        return from_status(self.status, self.message)


CLOSED = Failure("CANCELLED", "the client is closed")


class Endpoint:
    def __init__(self, address: str, tls: Tls | bool | None, options: Mapping[str, int | str], pings: bool) -> None:
        self.address = address
        self._target = _target(address)
        self.is_unix = self._target.startswith("unix:")
        self.socket_path = unquote(self._target.removeprefix("unix:")) if self.is_unix else ""
        self._options = CHANNEL_OPTIONS | (_keepalive_options() if pings else {})
        self._credentials = None
        tls = from_environment() if tls is None else Tls() if tls is True else tls
        if tls and not self.is_unix:
            self._credentials = Credentials(tls)
            if tls.server_name:
                self._options["grpc.ssl_target_name_override"] = tls.server_name
        self._options |= options

    def credentials(self) -> grpc.ChannelCredentials | None:
        """The same object until the TLS files change."""
        return self._credentials.current() if self._credentials else None

    def open(self, api: Any, credentials: grpc.ChannelCredentials | None, *more_options: tuple[str, int]) -> Any:
        """A channel of `grpc` or of `grpc.aio`."""
        fork.check_grpc_survived(uses_asyncio=api is grpc.aio)
        options = [*self._options.items(), *more_options]
        if credentials is None:
            return api.insecure_channel(self._target, options)
        return api.secure_channel(self._target, credentials, options)

    def explain(self, error: Any, method: Method) -> Failure:
        """Puts a `grpc.RpcError` into the caller's terms."""
        status, message, address = error.code().name, error.details() or "", self.address
        if status == "FAILED_PRECONDITION":
            sizes = (int(value) for key, value in error.trailing_metadata() or () if key == OUTPUT_BYTES_KEY)
            return Failure(status, message, next(sizes, 0))
        if status == "DEADLINE_EXCEEDED":
            return self.timed_out(message)
        if status == "UNAVAILABLE" and NOT_CONNECTED.search(message):
            if not self.is_unix and NO_HANDSHAKE.search(message):
                message = f"the handshake with {address} failed. Check the TLS settings of both ends ({message})"
            else:
                message = f"no server answers at {address}. Start one with aftermath-server --listen ({message})"
        elif status == "UNIMPLEMENTED":
            message = f"the server at {address} has no method {method.name}"
        return Failure(status, message)

    def timed_out(self, detail: str) -> Failure:
        return Failure("DEADLINE_EXCEEDED", f"no answer from {self.address} within the timeout ({detail})")


def is_grpc_instrumented() -> bool:
    """Tracing libraries add their interceptors by wrapping the functions that make channels."""
    return any(hasattr(api.insecure_channel, "__wrapped__") for api in (grpc, grpc.aio))


def _keepalive_options() -> dict[str, int]:
    return {
        "grpc.keepalive_time_ms": PING_MS,
        "grpc.keepalive_permit_without_calls": 1,
        "grpc.http2.max_pings_without_data": 0,
        # Which of these two bounds the wait for an answer depends on the version of gRPC.
        "grpc.keepalive_timeout_ms": PING_MS,
        "grpc.http2.ping_timeout_ms": PING_MS,
    }


def _target(address: str) -> str:
    """The address as gRPC takes it."""
    path = address.removeprefix("unix:")
    if path and path != address:
        return f"unix:{quote(path.removeprefix('//') if path.startswith('///') else path)}"
    host, _, port = DNS_PREFIX.sub("", address).rpartition(":")
    # gRPC would wrap a larger port round, to someone else's.
    if not host or "/" in host or not port.isdecimal() or int(port) > MAX_PORT:
        raise InvalidArgumentError(f"address: got {address!r}; expected host:port or unix:PATH")
    return address
