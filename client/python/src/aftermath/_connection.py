"""One call to the server, blocking or with asyncio."""

import asyncio
import json
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar
from urllib.parse import quote

import grpc
from typing_extensions import Self

from aftermath import _wire
from aftermath.errors import AftermathError, InvalidArgumentError, from_status

Result = TypeVar("Result")

DEFAULT_ADDRESS = "127.0.0.1:50051"
DEFAULT_TIMEOUT = 30.0
MAX_PORT = 65535
# Longer timeouts overflow gRPC's clock.
LONGEST_TIMEOUT = 365 * 24 * 3600.0
# How gRPC says that it reached no server. Its asyncio and blocking channels have no common way to ask.
NOT_CONNECTED = re.compile("failed to connect|all backends failing|resolving|resolution failed")

# Operators have no side effects, so any call may be repeated. Five attempts are the most that gRPC allows.
RETRY_POLICY = {
    "maxAttempts": 5,
    "initialBackoff": "0.01s",
    "maxBackoff": "1s",
    "backoffMultiplier": 3,
    "retryableStatusCodes": ["UNAVAILABLE"],
}
SERVICE_CONFIG = {
    "loadBalancingConfig": [{"round_robin": {}}],
    "methodConfig": [{"name": [{}], "retryPolicy": RETRY_POLICY}],
}
CHANNEL_OPTIONS = {
    "grpc.service_config": json.dumps(SERVICE_CONFIG),
    "grpc.service_config_disable_resolution": 1,
    # By default gRPC takes replies of 4 MiB, and retries only requests below 256 KiB.
    "grpc.max_receive_message_length": -1,
    "grpc.per_rpc_retry_buffer_size": 2**31 - 1,
    # By default a server that comes back can go unnoticed for two minutes.
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1000,
    # A proxy in the environment is meant for the internet, not for the caller's tensors.
    "grpc.enable_http_proxy": 0,
    "grpc.use_local_subchannel_pool": 1,
}


@dataclass(frozen=True)
class Call(Generic[Result]):
    """A method, its arguments by field name with perhaps a `timeout`, and what makes a result of the response."""

    method: str
    arguments: Mapping[str, Any]
    finish: Callable[[bytes], Result]


class Connection:
    def __init__(
        self,
        address: str | None = None,
        *,
        timeout: float = DEFAULT_TIMEOUT,
        wait_for_server: bool = False,
        channel_options: Mapping[str, int | str] | None = None,
    ) -> None:
        """Connects on the first call, and again whenever the connection is lost.

        Args:
            address: `host:port` or `unix:PATH`. Default: $AFTERMATH_SERVER, or else 127.0.0.1:50051.
            timeout: Seconds that a call may take, retries included. Each call takes a `timeout` too.
            wait_for_server: Wait until the timeout for a server that is still starting, instead of failing.
            channel_options: gRPC's channel arguments, over the client's own.
        """
        self.address = (os.environ.get("AFTERMATH_SERVER") or DEFAULT_ADDRESS) if address is None else address
        self.timeout = timeout
        self._wait_for_server = wait_for_server
        self._options = list({**CHANNEL_OPTIONS, **(channel_options or {})}.items())
        self._closed = False
        self._open()

    def _open(self) -> None:
        raise NotImplementedError

    @property
    def _target(self) -> str:
        path = self.address.removeprefix("unix:")
        if path and path != self.address:
            return f"unix:{quote(path.removeprefix('//') if path.startswith('///') else path)}"
        host, _, port = self.address.rpartition(":")
        # gRPC would wrap a larger port round, to someone else's.
        if not host or "/" in host or not port.isdecimal() or int(port) > MAX_PORT:
            raise InvalidArgumentError(f"address: got {self.address!r}; expected host:port or unix:PATH")
        return self.address

    def _start(self, channel: Any, call: Call[Any]) -> Any:
        arguments = dict(call.arguments)
        timeout = arguments.pop("timeout", None)
        return channel.unary_unary(f"/{_wire.SERVICE.full_name}/{call.method}")(
            _wire.encode_request(call.method, arguments),
            timeout=min(self.timeout if timeout is None else timeout, LONGEST_TIMEOUT),
            wait_for_ready=self._wait_for_server,
        )

    def _check_open(self) -> None:
        if self._closed:
            raise AftermathError("the client is closed")

    def _explain(self, failure: Any, call: Call[Any]) -> AftermathError:
        code, message = failure.code(), failure.details()
        if code == grpc.StatusCode.UNAVAILABLE and NOT_CONNECTED.search(message):
            message = f"no server answers at {self.address}. Start one with aftermath-server --listen ({message})"
        elif code == grpc.StatusCode.DEADLINE_EXCEEDED:
            message = f"no answer from {self.address} within the timeout ({message})"
        elif code == grpc.StatusCode.UNIMPLEMENTED:
            message = f"the server at {self.address} has no method {call.method}"
        return from_status(code, message)


class BlockingConnection(Connection):
    def _open(self) -> None:
        self._channel = grpc.insecure_channel(self._target, self._options)

    def _call(self, call: Call[Result]) -> Result:
        self._check_open()
        try:
            response = self._start(self._channel, call)
        except grpc.RpcError as failure:
            raise self._explain(failure, call) from None
        return call.finish(response)

    def close(self) -> None:
        """Cancels the calls in progress."""
        self._closed = True
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncConnection(Connection):
    def _open(self) -> None:
        # A channel belongs to an event loop, and the client may be made before there is one, or outlive it.
        self._resolved = self._target
        self._channels: dict[asyncio.AbstractEventLoop, grpc.aio.Channel] = {}

    async def _call(self, call: Call[Result]) -> Result:
        self._check_open()
        loop = asyncio.get_running_loop()
        if loop not in self._channels:
            self._channels = {old: channel for old, channel in self._channels.items() if not old.is_closed()}
            self._channels[loop] = grpc.aio.insecure_channel(self._resolved, self._options)
        try:
            response = await self._start(self._channels[loop], call)
        except grpc.RpcError as failure:
            raise self._explain(failure, call) from None
        return call.finish(response)

    async def close(self) -> None:
        """Cancels the calls in progress."""
        self._closed = True
        if channel := self._channels.pop(asyncio.get_running_loop(), None):
            await channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
