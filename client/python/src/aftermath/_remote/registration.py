"""The RegisterRegion call that keeps a block of memory registered with the server."""

import _thread
import atexit
import contextlib
import contextvars
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future

import grpc
import grpc.experimental

from aftermath._remote import fork, wire
from aftermath._remote.endpoint import CLOSED, Endpoint, Failure
from aftermath._remote.memory import Block

REGISTER, UNREGISTER = wire.METHODS["register_region"], wire.METHODS["unregister_region"]
# Otherwise gRPC keeps a thread waiting on each open call, and with such a thread it cannot prepare for a fork.
NO_WAITING_THREAD = (grpc.experimental.ChannelOptions.SingleThreadedUnaryStream, 1)
LONGEST_WAIT_AT_EXIT_SECONDS = 2.0

_gpu_releases_under_way: set["Registration"] = set()


class Registration:
    """Starts at once, on a thread that ends when the server has answered, so that each caller waits in its own way.

    It has a channel to itself. So it does not count against another connection's limit on open calls, and it can be
    ended by closing the channel, even where instrumentation hides the call's `cancel`.
    """

    def __init__(self, endpoint: Endpoint, block: Block, wait_for_server: bool) -> None:
        self.outcome: Future[str | Failure] = Future()
        """The region's name, or why there is none."""
        self.outcome.set_running_or_notify_cancel()  # A waiter that gives up must not cancel it for the others.
        self._endpoint = endpoint
        self._is_on_gpu = "cuda_handle" in block.fields
        self._block: Block | None = block
        self._channel = endpoint.open(grpc, None, NO_WAITING_THREAD)
        self._responses: Iterator[bytes] = iter(())
        # Instrumentation that opens a span at the first response needs the same context when the call ends.
        self._context = contextvars.copy_context()
        fork.keep_in_children(self)
        _in_background(fork.between_forks, self._register, block, wait_for_server)

    def release(self) -> None:
        """Ends the registration without waiting for the server. Call it once."""
        if self._is_on_gpu:
            self.outcome.add_done_callback(self._start_release_of_gpu_memory)
        else:
            fork.between_forks(self._end_call)

    def _register(self, block: Block, wait_for_server: bool) -> None:
        outcome: str | Failure = CLOSED
        try:
            request = REGISTER.request(size=len(block.memory), **block.fields).SerializeToString()
            self._responses = self._channel.unary_stream(REGISTER.path)(request, wait_for_ready=wait_for_server)
            outcome = REGISTER.response.FromString(self._context.run(next, self._responses)).name
        except grpc.RpcError as error:
            outcome = self._endpoint.explain(error, REGISTER)
        except ValueError:  # gRPC raises this when the channel has been closed already.
            pass
        finally:
            block.unlink()
            self.outcome.set_result(outcome)

    def _start_release_of_gpu_memory(self, _: object) -> None:
        _gpu_releases_under_way.add(self)
        try:
            _in_background(self._release_gpu_memory)
        except RuntimeError:  # No thread starts once the interpreter is ending.
            _gpu_releases_under_way.discard(self)

    def _release_gpu_memory(self) -> None:
        """CUDA forbids freeing memory that another process has open, so this holds it until the server has let go."""
        if isinstance(name := self.outcome.result(), str):
            request = UNREGISTER.request(name=name).SerializeToString()
            with contextlib.suppress(grpc.RpcError):  # A server that has gone holds nothing open.
                fork.between_forks(self._channel.unary_unary(UNREGISTER.path), request)
        fork.between_forks(self._end_call)
        _gpu_releases_under_way.discard(self)

    def _end_call(self) -> None:
        self._channel.close()
        self._block = None
        self.outcome.add_done_callback(self._read_status)

    def _read_status(self, _: object) -> None:
        """gRPC frees a call only once its status has been read."""
        with contextlib.suppress(grpc.RpcError, ValueError):
            self._context.run(next, self._responses, None)
        self._responses = iter(())


def _in_background(function: Callable[..., object], *arguments: object) -> None:
    """`Thread.start` is not safe in a finalizer or when a signal handler raises, so a bare thread calls it."""
    _thread.start_new_thread(threading.Thread(target=function, args=arguments, name="aftermath", daemon=True).start, ())


@atexit.register
def _wait_for_gpu_releases() -> None:
    """A thread that frees a tensor while the interpreter ends can abort the process."""
    deadline = time.monotonic() + LONGEST_WAIT_AT_EXIT_SECONDS
    while _gpu_releases_under_way and time.monotonic() < deadline:
        time.sleep(0.001)


os.register_at_fork(after_in_child=_gpu_releases_under_way.clear)
