"""Direct calls: to a server on this host, over plain sockets that gRPC only admits.

Whatever goes wrong with them, the request goes by gRPC instead, which then retries or explains.
"""

import contextlib
import socket
import threading
import time
import weakref
from collections.abc import Generator
from typing import Any, TypeAlias

from aftermath._remote import wire
from aftermath._remote.direct_socket import Connection, DeadlineError
from aftermath._remote.endpoint import RETRY_POLICY, Endpoint, Failure, GrpcCall

Step: TypeAlias = Connection | GrpcCall

OPEN = wire.METHODS["open_direct"]
SOCKET_SUFFIX = ".direct"
# Calls in progress beyond this many go by gRPC, so that a burst cannot use up the server's connections.
MOST_CONNECTIONS = 16
# After a connection could not be opened, no other is tried for this long.
RETRY_SECONDS = 1.0
LONGEST_WAIT_FOR_TICKET_SECONDS = 1.0
# No server takes more, and gRPC has the words for it.
LARGEST_MESSAGE_BYTES = 2**31 - 1


class DirectCalls:
    """A client's connections, each with one call at a time. Threads and event loops may share them."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        # It keeps one thread from shutting a socket down while another closes it, and its number is given out again.
        self._lock = threading.RLock()
        self._connections: weakref.WeakSet[Connection] = weakref.WeakSet()
        self._idle: list[Connection] = []
        self._is_closed = False
        self._next_opening = 0.0

    def call(
        self, method: wire.Method, request: bytes, traceparent: str, deadline: float
    ) -> Generator[Step, Any, wire.Response | Failure | None]:
        """Gives None if the request should go by gRPC. Closing the generator cancels the call."""
        if len(request) > LARGEST_MESSAGE_BYTES or not time.monotonic() < deadline:
            return None
        try:
            connection = self._idle.pop()
        except IndexError:
            if (opened := (yield from self._open(deadline))) is None:
                return None
            connection = opened
        # Threads that poll would only take the GIL from each other.
        connection.may_poll = len(self._connections) - len(self._idle) == 1
        reply = None
        try:
            reply = yield from connection.call(method, request, traceparent, deadline)
        except DeadlineError:
            return self._endpoint.timed_out("the call was cancelled")
        except OSError:
            self._drop_idle()  # They lead to the same server.
        finally:
            self._drop(connection) if reply is None else self._keep(connection)
        return self._explain(reply) if isinstance(reply, Failure) else reply

    def close(self) -> None:
        """Calls in progress find their connections ended, and close them."""
        with self._lock:
            self._is_closed = True
            for connection in list(self._connections):
                _hang_up(connection)
        self._drop_idle()

    def forget_in_child(self) -> None:
        """Closes a forked child's copies of the sockets, which leaves its parent's calls alone."""
        self._lock = threading.RLock()
        self._idle.clear()
        for connection in list(self._connections):
            connection.socket.close()

    def _open(self, deadline: float) -> Generator[Step, Any, Connection | None]:
        now, connection, is_admitted = time.monotonic(), None, False
        if now < self._next_opening or len(self._connections) >= MOST_CONNECTIONS:
            return None
        try:
            with self._lock:
                if self._is_closed or len(self._connections) >= MOST_CONNECTIONS:
                    return None
                self._connections.add(connection := Connection())
            path = self._endpoint.socket_path + SOCKET_SUFFIX
            ticket = yield from connection.connect(path, min(deadline, now + LONGEST_WAIT_FOR_TICKET_SECONDS))
            reply = yield GrpcCall(OPEN, OPEN.request(ticket=ticket).SerializeToString())
            is_admitted = not isinstance(reply, Failure)
        except (OSError, DeadlineError):
            pass
        finally:
            if connection and not is_admitted:
                self._drop(connection)
        if is_admitted:
            return connection
        self._next_opening = time.monotonic() + RETRY_SECONDS
        return None

    def _explain(self, failure: Failure) -> Failure | None:
        if failure.status == "DEADLINE_EXCEEDED":
            return self._endpoint.timed_out(failure.message)
        return None if failure.status in RETRY_POLICY["retryableStatusCodes"] else failure

    def _keep(self, connection: Connection) -> None:
        self._idle.append(connection)
        if self._is_closed:
            self._drop_idle()

    def _drop_idle(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._drop(self._idle.pop())

    def _drop(self, connection: Connection) -> None:
        with self._lock:
            self._connections.discard(connection)
            _hang_up(connection)
            connection.socket.close()


def _hang_up(connection: Connection) -> None:
    """Unlike `close`, this wakes whoever waits on it, and reaches the server even if another process has a copy."""
    with contextlib.suppress(OSError):
        connection.socket.shutdown(socket.SHUT_RDWR)
