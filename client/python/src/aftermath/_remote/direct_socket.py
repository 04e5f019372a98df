"""One connection for direct calls, as transport.proto describes them.

Nothing here blocks but `wait` and `wait_in_loop`. A method that needs the server is a generator, which yields its
connection. Wait on that, and send back whether it became ready before the deadline.
"""

import asyncio
import os
import select
import socket
import struct
import time
from collections.abc import Generator
from typing import TypeAlias, TypeVar

import grpc

from aftermath._remote.endpoint import Failure
from aftermath._remote.wire import Method, Response, room_for_response

R = TypeVar("R")
Waits: TypeAlias = Generator["Connection", bool, R]

TICKET_BYTES = 16
# The sizes of the message, the method and the traceparent, and the timeout in microseconds.
REQUEST_HEADER = struct.Struct("<IHHQ")
# The size of the body, the status, and the space that the outputs need.
REPLY_HEADER = struct.Struct("<IIQ")
LONGEST_TRACEPARENT = 1024
STATUS_NAMES = {code.value[0]: code.name for code in grpc.StatusCode}
NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)

# A message of up to this size takes one system call. A larger one is not copied to join or part from its header.
SMALL_MESSAGE_BYTES = 64 << 10
# The system lowers it to its own limit.
SEND_BUFFER_BYTES = 8 << 20
# Waking a sleeping thread takes about 30 us, so a blocking call first polls for as long as a batch takes on a GPU.
POLLING_SECONDS = 1e-3
# After polling misses, some calls go without it. On a busy machine a miss costs a whole time slice, so their number
# grows fourfold with each miss, up to this, and shrinks by only one with each hit.
MOST_CALLS_WITHOUT_POLLING = 256
# A signal that another thread receives does not end a sleep, so its handler runs this much later at most.
LONGEST_SLEEP_SECONDS = 0.1


class DeadlineError(Exception):
    """The connection is in the middle of a message, and cannot be used again."""


class Connection:
    """Its methods raise an OSError if the server has gone."""

    def __init__(self) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self.may_poll = False
        self._first_bytes = memoryview(bytearray(SMALL_MESSAGE_BYTES))
        self._poller = select.poll()
        self._poller.register(self.socket, select.POLLIN)
        self._is_sending = False
        self._deadline = 0.0
        self._calls_without_polling = self._pause_after_miss = 0

    def __del__(self) -> None:
        if hasattr(self, "socket"):
            self.socket.close()

    def connect(self, path: str, deadline: float) -> Waits[bytes]:
        """Gives the server's ticket."""
        self._deadline = deadline
        self.socket.setblocking(False)
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SEND_BUFFER_BYTES)
        self.socket.connect(path)
        ticket = bytearray(TICKET_BYTES)
        yield from self._receive(memoryview(ticket), 0, TICKET_BYTES)
        return bytes(ticket)

    def call(self, method: Method, message: bytes, traceparent: str, deadline: float) -> Waits[Response | Failure]:
        self._deadline = deadline
        path, parent = method.path.encode(), traceparent.encode() if len(traceparent) <= LONGEST_TRACEPARENT else b""
        microseconds = max(int((deadline - time.monotonic()) * 1e6), 1)  # Zero would mean no limit.
        start = REQUEST_HEADER.pack(len(message), len(path), len(parent), microseconds) + path + parent
        for piece in (start + message,) if len(message) <= SMALL_MESSAGE_BYTES else (start, message):
            if (sent := self._send_some(piece)) < len(piece):
                yield from self._send(memoryview(piece)[sent:])

        received = yield from self._receive(self._first_bytes, 0, REPLY_HEADER.size)
        size, status, output_bytes = REPLY_HEADER.unpack_from(self._first_bytes)
        body = self._first_bytes[REPLY_HEADER.size : received]
        reply: Response
        if len(body) >= size:
            reply = bytes(body[:size])
        else:
            reply = room_for_response(method, body[:0] if status else body, size)
            reply[: len(body)] = body
            yield from self._receive(reply, len(body), size)
        if status:
            return Failure(STATUS_NAMES.get(status, "UNKNOWN"), str(reply, errors="replace"), output_bytes)
        return reply

    def wait(self) -> bool:
        if self._is_sending:
            poller = select.poll()
            poller.register(self.socket, select.POLLOUT)
        elif self.may_poll and self._poll():
            return True
        else:
            poller = self._poller
        while (left := self._deadline - time.monotonic()) > 0:
            if poller.poll(min(left, LONGEST_SLEEP_SECONDS) * 1000):
                return True
        return False

    async def wait_in_loop(self) -> bool:
        loop, file = asyncio.get_running_loop(), self.socket.fileno()
        ready: asyncio.Future[bool] = loop.create_future()
        watch, stop = (
            (loop.add_writer, loop.remove_writer) if self._is_sending else (loop.add_reader, loop.remove_reader)
        )
        timer = loop.call_later(self._deadline - time.monotonic(), _settle, ready, False)
        try:
            watch(file, _settle, ready, True)
            return await ready
        finally:
            timer.cancel()
            stop(file)

    def _poll(self) -> bool:
        if self._calls_without_polling:
            self._calls_without_polling -= 1
            return False
        end = time.monotonic() + POLLING_SECONDS
        while time.monotonic() < end:
            if self._poller.poll(0):
                self._pause_after_miss = max(self._pause_after_miss - 1, 0)
                return True
            os.sched_yield()  # The server may be waiting for this core.
        self._pause_after_miss = min(4 * (self._pause_after_miss + 1), MOST_CALLS_WITHOUT_POLLING)
        self._calls_without_polling = self._pause_after_miss
        return False

    def _send_some(self, data: bytes | memoryview) -> int:
        try:
            return self.socket.send(data, NO_SIGPIPE)
        except BlockingIOError:
            return 0

    def _send(self, rest: memoryview) -> Waits[None]:
        self._is_sending = True
        while rest:
            if not (yield self):
                raise DeadlineError
            rest = rest[self._send_some(rest) :]
        self._is_sending = False

    def _receive(self, into: memoryview, filled: int, needed: int) -> Waits[int]:
        """Gives how much of `into` is filled, which is at least `needed`."""
        while filled < needed:
            if not (yield self):
                raise DeadlineError
            try:
                count = self.socket.recv_into(into[filled:])
            except BlockingIOError:
                continue
            if not count:
                raise ConnectionResetError
            filled += count
        return filled


def _settle(future: "asyncio.Future[bool]", value: bool) -> None:
    if not future.done():
        future.set_result(value)
