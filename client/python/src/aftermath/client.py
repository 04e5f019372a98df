"""The two clients: the operators over a back end that calls a server."""

import functools
import math
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.typing import DTypeLike
from typing_extensions import Self

from aftermath._methods import AsyncOperators, Operators
from aftermath._remote.backend import AsyncioBackend, BlockingBackend, RemoteBackend, Settings
from aftermath._remote.endpoint import Endpoint, is_grpc_instrumented
from aftermath._tensors import Array
from aftermath.errors import InvalidArgumentError
from aftermath.tls import Tls

if TYPE_CHECKING:
    import torch

SHARED_FOLDER = "/dev/shm"
DEFAULT_ADDRESS = "127.0.0.1:50051"
DEFAULT_TIMEOUT = 30.0


class _ClientBase:
    _backend: RemoteBackend
    _backend_class: type[RemoteBackend]

    def __init__(
        self,
        address: str | None = None,
        *,
        timeout: float = DEFAULT_TIMEOUT,
        wait_for_server: bool = False,
        shared_memory: bool | str = False,
        shrink: bool = True,
        direct: bool | None = None,
        stream: bool | None = None,  # noqa: ARG002
        tls: Tls | bool | None = None,
        traceparent: Callable[[], str | None] | None = None,
        channel_options: Mapping[str, int | str] | None = None,
    ) -> None:
        """Connects on the first call, and again whenever the connection is lost or the process has forked.

        Args:
            address: `host:port` or `unix:PATH`. Default: $AFTERMATH_SERVER, or else 127.0.0.1:50051.
            timeout: Seconds that a call may take, retries included. Each call takes a `timeout` too.
            wait_for_server: Wait until the timeout for a server that is still starting, instead of failing.
            shared_memory: For a `unix:` address: pass large tensors through /dev/shm, or the folder given here, and
                CUDA tensors through GPU memory. See also `empty`.
            shrink: Otherwise send only the anchors that can pass, and label maps as runs. Answers are the same.
            direct: For a `unix:` address: call the operators over plain sockets, if the server offers them. Default:
                unless there are `channel_options`, or a tracing library has instrumented gRPC.
            stream: Has no effect.
            tls: For a `host:port` address: True, False, or a `Tls`. Default: from $AFTERMATH_CLIENT_TLS*.
            traceparent: Asked at each call for its W3C `traceparent`, whose ids the server logs.
            channel_options: gRPC's channel arguments, over the client's own.
        """
        self.address = (os.environ.get("AFTERMATH_SERVER") or DEFAULT_ADDRESS) if address is None else address
        # Pings would drop the connection to a server that has only paused. It could then run both a request and gRPC's
        # retry of it, and the slower would write into shared memory that a later call is using.
        endpoint = Endpoint(self.address, tls, channel_options or {}, pings=not shared_memory)
        if shared_memory and not endpoint.is_unix:
            raise InvalidArgumentError(f"address: got {self.address!r}; expected unix:PATH for shared memory")
        folder = SHARED_FOLDER if shared_memory is True else shared_memory or None
        is_direct = not (channel_options or is_grpc_instrumented()) if direct is None else direct
        is_direct = is_direct and endpoint.is_unix
        settings = Settings(endpoint, timeout, wait_for_server, folder, shrink, is_direct, traceparent)
        self._backend = self._backend_class(settings)
        self._remake = functools.partial(
            type(self),
            self.address,
            wait_for_server=wait_for_server,
            shared_memory=shared_memory,
            shrink=shrink,
            direct=direct,
            tls=tls,
            traceparent=traceparent,
            channel_options=channel_options,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled client is a new one with the same arguments, so that it can be sent to a spawned worker."""
        return functools.partial(self._remake, timeout=self.timeout), ()

    @property
    def timeout(self) -> float:
        """Seconds that a call may take, unless it has a `timeout` of its own."""
        return self._backend.settings.timeout

    @timeout.setter
    def timeout(self, seconds: float) -> None:
        self._backend.settings.timeout = seconds

    @overload
    def empty(
        self, shape: Sequence[int], dtype: "torch.dtype", device: "torch.device | str" = ...
    ) -> "torch.Tensor": ...
    @overload
    def empty(self, shape: Sequence[int], dtype: DTypeLike = ...) -> Array: ...
    def empty(self, shape: Sequence[int], dtype: Any = np.float32, device: Any = "cpu") -> Any:
        """A buffer that the server reads in place. Have the model write into it, and pass it or a contiguous part.

        It needs `shared_memory`, takes milliseconds, and lasts as long as any view of it. Do not write to it during a
        call that uses it.

        Args:
            shape: Its sizes.
            dtype: A NumPy type gives an array, and a PyTorch type a tensor.
            device: For a tensor: "cpu", or the server's GPU, such as "cuda".
        """
        if min(shape, default=0) < 0:
            raise InvalidArgumentError(f"shape: got {shape}; expected no negative size")
        framework = sys.modules["torch"] if type(dtype).__module__ == "torch" else None
        if not framework and device != "cpu":
            raise InvalidArgumentError(f"dtype: got {dtype}; expected a PyTorch type for a buffer on {device}")
        element: Any = framework.empty(0, dtype=dtype, device=device) if framework else np.empty(0, dtype)
        gpu = element.device.index if framework and element.is_cuda else None
        memory = self._backend.allocate(math.prod(shape) * element.itemsize, gpu)
        return (framework.as_tensor(memory) if framework else memory).view(dtype).reshape(shape)


class Client(_ClientBase, Operators):
    """A blocking client, which threads may share.

    ```python
    with Client("127.0.0.1:50051") as client:
        (found,) = client.detect(head, layout="yolov8", num_classes=80)
    ```
    """

    _backend: BlockingBackend
    _backend_class = BlockingBackend

    def close(self) -> None:
        """Cancels the calls in progress, and releases the shared regions. Buffers stay usable as plain memory."""
        self._backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_ClientBase, AsyncOperators):
    """The same methods as `Client`, as coroutines. Cancelling a task stops its work on the server.

    ```python
    async with AsyncClient("127.0.0.1:50051") as client:
        (found,) = await client.detect(head, layout="yolov8", num_classes=80)
    ```
    """

    _backend: AsyncioBackend
    _backend_class = AsyncioBackend

    async def close(self) -> None:
        """Cancels the calls in progress, and releases the shared regions. Buffers stay usable as plain memory."""
        await self._backend.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
