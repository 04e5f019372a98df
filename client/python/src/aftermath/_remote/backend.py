"""Runs operators by direct or gRPC calls, blocking or with asyncio."""

import asyncio
import concurrent.futures
import contextlib
import threading
import time
import weakref
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any

import grpc

from aftermath._backend import Inputs, Outputs, Parameters
from aftermath._remote import fork, wire
from aftermath._remote.direct import DirectCalls
from aftermath._remote.direct_socket import Connection
from aftermath._remote.endpoint import CLOSED, Endpoint, Failure, GrpcCall
from aftermath._remote.exchange import exchange
from aftermath._remote.memory import Exposed
from aftermath._remote.regions import Device, Region, Regions
from aftermath.errors import InvalidArgumentError

# Longer timeouts overflow gRPC's clock.
LONGEST_TIMEOUT = 365 * 24 * 3600.0
# `empty` is no coroutine, so this is the longest that it holds up an event loop.
LONGEST_PAUSE_OF_A_LOOP = 0.05
REGISTERING = "registering shared memory"


@dataclass
class Settings:
    """The arguments of `Client`."""

    endpoint: Endpoint
    timeout: float
    wait_for_server: bool
    shared_folder: str | None
    shrink: bool
    direct: bool
    traceparent: Callable[[], str | None] | None


class Channel:
    """A channel of `grpc` or of `grpc.aio`, with a stub for each unary method."""

    def __init__(self, endpoint: Endpoint, api: Any, credentials: grpc.ChannelCredentials | None) -> None:
        self.grpc = endpoint.open(api, credentials)
        self.credentials = credentials
        self.stubs = {method: self.grpc.unary_unary(method.path) for method in wire.METHODS.values()}
        fork.keep_in_children(self, uses_asyncio=api is grpc.aio)


class RemoteBackend:
    """What the blocking and the asyncio back end share."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._endpoint = settings.endpoint
        self._is_closed = False
        self._direct: DirectCalls | None = None
        self.reset()
        fork.reset_in_children(self)

    def reset(self) -> None:
        folder = self.settings.shared_folder
        self._regions = Regions(self._endpoint, folder, self.settings.wait_for_server) if folder else None
        if self._direct:
            self._direct.forget_in_child()
        self._direct = DirectCalls(self._endpoint) if self.settings.direct else None

    def allocate(self, size: int, device: Device) -> Any:
        """Bytes, as an array or a CUDA tensor, in a region that lasts until the last view of them is dropped."""
        self._check_open()
        if not self._regions:
            raise InvalidArgumentError("shared_memory: got False; expected True for a client that hands out buffers")
        region = self._regions.new_buffer(size, device)
        self._await_buffer(region)
        return region.view(Exposed(region.address, (region.size,), owner=region))[:size]

    def _await_buffer(self, region: Region) -> None:
        done = _ends_within(region.registered, min(self.settings.timeout, LONGEST_TIMEOUT))
        if failure := region.confirm() if done else self._endpoint.timed_out(REGISTERING):
            region.release()
            raise failure.error()

    def _check_open(self) -> None:
        if self._is_closed:
            raise CLOSED.error()

    def _deadline(self, timeout: float | None) -> float:
        return time.monotonic() + min(self.settings.timeout if timeout is None else timeout, LONGEST_TIMEOUT)

    def _steps(
        self, method: wire.Method, inputs: Inputs, parameters: Parameters, deadline: float
    ) -> Generator[GrpcCall | Connection | concurrent.futures.Future[Any], Any, Outputs]:
        """One call's I/O. Send back the reply to a gRPC call, or whether a connection or a future was ready in time."""
        self._check_open()
        requests = exchange(method, inputs, parameters, self.settings.shrink, self._regions)
        try:
            step = next(requests)
            while True:
                reply = None
                if isinstance(step, bytes):
                    parent = self._traceparent()
                    if self._direct and method.tensor_numbers:
                        reply = yield from self._direct.call(method, step, parent, deadline)
                    if reply is None:
                        reply = yield GrpcCall(method, step, parent)
                elif not (yield step):
                    raise self._endpoint.timed_out(REGISTERING).error()
                step = requests.send(reply)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        finally:
            requests.close()

    def _traceparent(self) -> str:
        parent = self.settings.traceparent() if self.settings.traceparent else None
        return parent if parent and parent.isascii() and parent.isprintable() else ""

    def _call(self, channel: Channel, call: GrpcCall, deadline: float) -> Any:
        return channel.stubs[call.method](
            call.request,
            timeout=deadline - time.monotonic(),
            metadata=(("traceparent", call.traceparent),) if call.traceparent else None,
            wait_for_ready=self.settings.wait_for_server,
        )

    def _explain(self, error: Exception, method: wire.Method) -> Failure:
        """Once `close` has begun, gRPC fails a call in several ways, some of them no `RpcError`."""
        if self._is_closed:
            return CLOSED
        if not isinstance(error, grpc.RpcError):
            raise error
        return self._endpoint.explain(error, method)

    def _release(self) -> None:
        if self._direct:
            self._direct.close()
        if self._regions:
            self._regions.close()


class BlockingBackend(RemoteBackend):
    def reset(self) -> None:
        super().reset()
        self._lock = threading.Lock()
        self._latest: Channel | None = None
        # A channel that new TLS files have replaced closes when its last call lets go of it.
        self._channels: weakref.WeakSet[Channel] = weakref.WeakSet()

    def run(self, op: str, inputs: Inputs, parameters: Parameters, timeout: float | None) -> Outputs:
        deadline = self._deadline(timeout)
        steps = self._steps(wire.METHODS[op], inputs, parameters, deadline)
        try:
            step = next(steps)
            while True:
                if isinstance(step, Connection):
                    step = steps.send(step.wait())
                elif isinstance(step, GrpcCall):
                    step = steps.send(fork.between_forks(self._send, step, deadline))
                else:
                    step = steps.send(_ends_within(step, deadline - time.monotonic()))
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        finally:
            steps.close()

    def close(self) -> None:
        with self._lock:
            self._is_closed, self._latest = True, None
            channels = list(self._channels)
        for channel in channels:
            fork.between_forks(channel.grpc.close)
        self._release()

    def _send(self, call: GrpcCall, deadline: float) -> bytes | Failure:
        try:
            return self._call(self._channel(), call, deadline)  # type: ignore[no-any-return]
        except (grpc.RpcError, ValueError) as error:
            return self._explain(error, call.method)

    def _channel(self) -> Channel:
        channel = self._latest
        if channel is not None and channel.credentials is self._endpoint.credentials():
            return channel
        with self._lock:
            self._check_open()
            credentials = self._endpoint.credentials()
            if self._latest is None or self._latest.credentials is not credentials:
                self._latest = Channel(self._endpoint, grpc, credentials)
                self._channels.add(self._latest)
            return self._latest


class AsyncioBackend(RemoteBackend):
    def reset(self) -> None:
        super().reset()
        # A channel belongs to an event loop, and the client may be made before there is one, or outlive it.
        self._channels: dict[asyncio.AbstractEventLoop, Channel] = {}
        # The channels that new TLS files have replaced, by the task that closes each after its last call.
        self._retiring: dict[asyncio.Task[None], Channel] = {}
        self._slow_registration: concurrent.futures.Future[Any] | None = None

    async def run(self, op: str, inputs: Inputs, parameters: Parameters, timeout: float | None) -> Outputs:
        deadline = self._deadline(timeout)
        steps = self._steps(wire.METHODS[op], inputs, parameters, deadline)
        try:
            step = next(steps)
            while True:
                if isinstance(step, Connection):
                    is_ready = await step.wait_in_loop()
                    if self._is_closed:
                        raise asyncio.CancelledError  # As gRPC does to its calls.
                    step = steps.send(is_ready)
                elif isinstance(step, GrpcCall):
                    step = steps.send(await self._send(step, deadline))
                else:
                    done, _ = await asyncio.wait([asyncio.wrap_future(step)], timeout=deadline - time.monotonic())
                    step = steps.send(bool(done))
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        finally:
            steps.close()

    async def close(self) -> None:
        self._is_closed = True
        self._release()
        loop = asyncio.get_running_loop()
        channels = [channel for closing, channel in self._retiring.items() if closing.get_loop() is loop]
        if loop in self._channels:
            channels.append(self._channels.pop(loop))
        self._forget_closed_loops()
        for channel in channels:
            await channel.grpc.close()

    def _await_buffer(self, region: Region) -> None:
        """In an event loop, leaves a slow registration to the first call that uses the buffer."""
        if not _is_in_event_loop():
            super()._await_buffer(region)
        elif self._slow_registration is None or self._slow_registration.done():
            if _ends_within(region.registered, LONGEST_PAUSE_OF_A_LOOP):
                super()._await_buffer(region)
            else:
                self._slow_registration = region.registered

    async def _send(self, call: GrpcCall, deadline: float) -> bytes | Failure:
        try:
            return await self._call(self._channel(), call, deadline)  # type: ignore[no-any-return]
        except (grpc.RpcError, grpc.aio.UsageError) as error:
            return self._explain(error, call.method)

    def _channel(self) -> Channel:
        self._check_open()
        loop, credentials = asyncio.get_running_loop(), self._endpoint.credentials()
        if (channel := self._channels.get(loop)) is not None:
            if channel.credentials is credentials:
                return channel
            closing = loop.create_task(channel.grpc.close(grace=LONGEST_TIMEOUT))
            self._retiring[closing] = channel
            closing.add_done_callback(self._retiring.pop)
        self._forget_closed_loops()
        channel = self._channels[loop] = Channel(self._endpoint, grpc.aio, credentials)
        return channel

    def _forget_closed_loops(self) -> None:
        self._channels = {loop: channel for loop, channel in self._channels.items() if not loop.is_closed()}


def _ends_within(future: concurrent.futures.Future[Any], seconds: float) -> bool:
    with contextlib.suppress(concurrent.futures.TimeoutError):
        future.result(seconds)
    return future.done()


def _is_in_event_loop() -> bool:
    with contextlib.suppress(RuntimeError):
        return bool(asyncio.get_running_loop())
    return False
