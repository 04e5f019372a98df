"""A server or a network that stops answering holds no caller past its timeout, and leaves nothing broken."""

import asyncio
import contextlib
import gc
import selectors
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from aftermath import AftermathError, AsyncClient, Client, DeadlineExceededError, UnavailableError
from aftermath._remote import endpoint, fork
from servers import monitored_server, running_server, wait_until

POOL = {"rois": [[0, 0, 0, 0, 0]], "pooled_height": 1, "pooled_width": 1}
LARGE = np.full((1, 1, 1, 85_000), 7, np.float32)
# Far beyond every timeout here, so that reaching it means a hang and not a slow machine.
PATIENCE = 20


@pytest.fixture(scope="module")
def shared_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("shared")


@pytest.fixture(scope="module")
def server(shared_folder):
    with monitored_server("--shared-memory-folder", shared_folder) as server:
        server.folder = str(shared_folder)
        yield server


@pytest.mark.parametrize("shared_memory", [False, True])
@pytest.mark.parametrize("earlier_calls", [0, 5])
def test_a_timeout_holds_while_the_server_is_paused(connect, server, shared_memory, earlier_calls):
    client = connect(server.address, shared_memory=shared_memory and server.folder)
    for _ in range(earlier_calls):
        client.roi_pool(LARGE, **POOL, timeout=1000)
    with ThreadPoolExecutor(1) as thread, server.paused():
        for _ in range(2):
            failure = thread.submit(client.roi_pool, LARGE, **POOL, timeout=0.1).exception(PATIENCE)
            assert isinstance(failure, DeadlineExceededError)
    assert client.roi_pool(LARGE, **POOL).item() == 7


def test_one_threads_registration_keeps_no_other_past_its_timeout(server):
    with Client(server.address, shared_memory=server.folder, timeout=600) as client, ThreadPoolExecutor(3) as threads:
        with server.paused():
            patient = [threads.submit(client.roi_pool, LARGE, **POOL), threads.submit(client.empty, [9])]
            wait_until(lambda: len(fork._threads_in_grpc) == 2)
            failure = threads.submit(client.roi_pool, LARGE, **POOL, timeout=0.1).exception(PATIENCE)
            assert isinstance(failure, DeadlineExceededError)
        assert (patient[0].result().item(), patient[1].result().shape) == (7, (9,))


async def calls_that_wait_for_registration(client):
    """Returning at all, with the calls still under way, shows that the event loop was not held up."""
    buffer = client.empty(LARGE.shape)
    buffer[:] = LARGE
    calls = [asyncio.create_task(client.roi_pool(features, **POOL)) for features in (buffer, LARGE)]
    done, _ = await asyncio.wait(calls, timeout=0.1)
    assert not done
    return calls


def test_the_event_loop_runs_while_a_paused_server_registers(server, message_sizes):
    async def main():
        async with AsyncClient(server.address, shared_memory=server.folder, timeout=PATIENCE) as client:
            with server.paused():
                calls = await calls_that_wait_for_registration(client)
            return [pooled.item() for pooled in await asyncio.gather(*calls)]

    assert asyncio.run(main()) == [7, 7]
    assert max(message_sizes) < 1000


def test_the_event_loop_runs_while_no_server_is_there_to_register(socket_address):
    async def main():
        async with AsyncClient(socket_address, shared_memory=True, wait_for_server=True, timeout=PATIENCE) as client:
            calls = await calls_that_wait_for_registration(client)
            with running_server("cpu", address=socket_address):
                return [pooled.item() for pooled in await asyncio.gather(*calls)]

    assert asyncio.run(main()) == [7, 7]


def test_without_a_server_a_registration_fails_as_a_call_does(connect, socket_address, tmp_path):
    with pytest.raises(UnavailableError, match="no server answers"):
        connect(socket_address, shared_memory=str(tmp_path)).roi_pool(LARGE, **POOL)
    assert not any(tmp_path.iterdir())


def test_closing_a_client_ends_a_wait_for_registration(socket_address, tmp_path):
    client = Client(socket_address, shared_memory=str(tmp_path), wait_for_server=True, timeout=PATIENCE * 2)
    with ThreadPoolExecutor(1) as thread:
        call = thread.submit(client.roi_pool, LARGE, **POOL)
        wait_until(lambda: any(tmp_path.iterdir()))
        client.close()
        assert call.exception(PATIENCE).code.name == "CANCELLED"
    assert not any(tmp_path.iterdir())


class AlarmError(Exception):
    pass


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # An alarm may strike a finalizer.
@pytest.mark.parametrize("shared_memory", [False, True])
def test_calls_that_signal_handlers_interrupt_leave_nothing_behind(server, shared_folder, rng, shared_memory):
    def alarm(*_):
        raise AlarmError

    inherited, interrupted = signal.signal(signal.SIGALRM, alarm), 0
    try:
        with Client(server.address, shared_memory=shared_memory and server.folder) as client:
            client.roi_pool(LARGE, **POOL)
            while interrupted < 300:
                try:
                    signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-5, 2e-3))
                    while signal.getitimer(signal.ITIMER_REAL)[0]:
                        assert client.roi_pool(LARGE, **POOL).item() == 7
                except AlarmError:
                    interrupted += 1
            assert all(client.roi_pool(LARGE + number, **POOL).item() == 7 + number for number in range(20))
            wait_until(lambda: gc.collect() is not None and client.info().regions <= shared_memory * 8, PATIENCE)
        wait_until(lambda: not any(shared_folder.iterdir()), PATIENCE)
        with Client(server.address) as other:
            wait_until(lambda: other.info().regions == 0, PATIENCE)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, inherited)


class Relay:
    """Forwards TCP connections, and can go silent on the open ones without closing them."""

    def __init__(self, target):
        host, port = target.split(":")
        self._target = host, int(port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._peers, self._silent, self._is_open = {}, set(), True
        self._thread = threading.Thread(target=self._serve)
        self._thread.start()

    def go_silent(self):
        self._silent = set(self._peers)

    def close(self):
        self._is_open = False
        self._thread.join()
        for end in (self._listener, *self._peers):
            end.close()

    def _serve(self):
        with selectors.DefaultSelector() as selector:
            selector.register(self._listener, selectors.EVENT_READ)
            while self._is_open:
                for key, _ in selector.select(0.05):
                    if key.fileobj is self._listener:
                        near, far = self._listener.accept()[0], socket.create_connection(self._target)
                        self._peers |= {near: far, far: near}
                        selector.register(near, selectors.EVENT_READ)
                        selector.register(far, selectors.EVENT_READ)
                    elif not self._forward(key.fileobj):
                        selector.unregister(key.fileobj)

    def _forward(self, end):
        with contextlib.suppress(OSError):
            if end not in self._silent and (data := end.recv(1 << 16)):
                return self._peers[end].sendall(data) is None
        return False


def test_a_connection_that_goes_silent_is_replaced(connect, server, monkeypatch):
    def answered():
        with contextlib.suppress(AftermathError):
            return client.info(timeout=0.2)

    assert 5000 < endpoint.PING_MS < 10_000  # The server allows it, and two of them are under 20 s.
    monkeypatch.setattr(endpoint, "PING_MS", 500)
    with contextlib.closing(Relay(server.tcp_address)) as relay:
        client = connect(relay.address)
        client.info()
        relay.go_silent()
        assert not answered()
        wait_until(answered, PATIENCE)
