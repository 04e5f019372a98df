"""Direct calls give gRPC's answers, and whatever goes wrong with them costs a caller at most its timeout."""

import asyncio
import contextlib
import gc
import pickle
import signal
import socket
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from aftermath import AsyncClient, CancelledError, Client, DeadlineExceededError, UnavailableError
from aftermath._remote import backend, direct, wire
from aftermath._remote.direct_socket import REPLY_HEADER, REQUEST_HEADER, Connection
from aftermath._remote.endpoint import GrpcCall
from engines import REQUESTS
from outcomes import outcome
from servers import launched_server, monitored_server, running_server, wait_until

ONE_BIN = {"rois": [[0, 0, 0, 0, 0]], "pooled_height": 1, "pooled_width": 1}
# It takes minutes on a core.
LONG_CALL = {
    "features": np.ones((1, 16, 512, 512), np.float16),
    "rois": np.tile(np.float32([0, 0, 0, 511, 511]), (8000, 1)),
    "pooled_height": 7,
    "pooled_width": 7,
}
PATIENCE = 20


def echo(client, number, **options):
    return client.roi_pool(np.full((1, 1, 1, 1), number, np.float32), **ONE_BIN, **options)


def open_sockets():
    gc.collect()
    return sum(type(each) is Connection and each.socket.fileno() >= 0 for each in gc.get_objects())


@pytest.fixture
def by_grpc(monkeypatch):
    """The names of the methods that have been called by gRPC."""
    names = []

    def record(self, channel, call, deadline, original=backend.RemoteBackend._call):
        names.append(call.method.name)
        return original(self, channel, call, deadline)

    monkeypatch.setattr(backend.RemoteBackend, "_call", record)
    return names


@pytest.fixture(scope="module")
def server():
    with monitored_server(f"--max-samples={1 << 40}") as server:
        yield server


def busy_slots(server):
    lines = server.get("/metrics")[1].splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith("aftermath_busy_slots"))


def test_every_operator_and_refusal_is_as_by_grpc(connect, server, rng, by_grpc):
    requests = [(op, make(rng)) for op, make in REQUESTS.items()]
    refused = {"boxes": [[0, 0, 1, 1]], "scores": [np.nan], "iou_threshold": 0.5}
    requests += [("nms", refused), ("nms", REQUESTS["nms"](rng))]
    client, plain = connect(server.address), connect(server.address, direct=False)
    answers = [outcome(client, *request) for request in requests]
    assert by_grpc == ["OpenDirect"]
    assert answers == [outcome(plain, *request) for request in requests]
    assert len(by_grpc) == 1 + len(requests)


@pytest.mark.parametrize("side", [127, 128, 129, 1500])
def test_messages_of_many_sizes_arrive_whole(connect, server, rng, by_grpc, side):
    features = rng.random((1, 1, side, side), np.float32)
    size = {"pooled_height": side, "pooled_width": side}
    pooled = connect(server.address).roi_align(features, [[0, 0, 0, side, side]], aligned=True, **size)
    np.testing.assert_allclose(pooled, features, atol=1e-3)
    assert pooled.flags.writeable
    assert pooled.flags.aligned
    assert by_grpc == ["OpenDirect"]


def test_a_large_result_stays_where_it_was_received(connect, server):
    client = connect(server.address)
    echo(client, 1)
    tracemalloc.start()
    pooled = client.roi_pool([[[[7.0]]]], **ONE_BIN | {"pooled_height": 1000, "pooled_width": 1000})
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    echo(client, 1)
    assert (pooled == 7).all()
    assert peak < 1.5 * pooled.nbytes


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"direct": False}, "RoiPool"),
        ({"channel_options": {"grpc.primary_user_agent": "mine"}}, "RoiPool"),
        ({"channel_options": {"grpc.primary_user_agent": "mine"}, "direct": True}, "OpenDirect"),
    ],
)
def test_settings_that_are_for_grpc_keep_calls_on_it(server, by_grpc, settings, expected):
    with pickle.loads(pickle.dumps(Client(server.address, **settings))) as client:
        assert echo(client, 3) == 3
    assert by_grpc == [expected]


def test_a_server_that_offers_none_is_called_by_grpc(connect, by_grpc):
    with running_server("cpu", "--max-direct-connections=0") as address:
        by_grpc.clear()
        assert echo(connect(address), 3) == 3
    assert by_grpc == ["RoiPool"]


def test_another_servers_socket_is_not_used(connect, server, cpu_client, socket_address, by_grpc):
    """As when a proxy listens where a server's direct socket has been left."""
    path = socket_address.removeprefix("unix:")
    Path(path).symlink_to(cpu_client.address.removeprefix("unix:"))
    Path(f"{path}.direct").symlink_to(server.address.removeprefix("unix:") + ".direct")
    client = connect(socket_address)
    assert [echo(client, number) for number in (1, 2)] == [1, 2]
    assert by_grpc[:2] == ["OpenDirect", "RoiPool"]
    assert by_grpc.count("RoiPool") == 2


def test_more_threads_or_tasks_than_connections_each_get_their_own_answer(server):
    async def gather():
        async with AsyncClient(server.address) as client:
            answers = await asyncio.gather(*(echo(client, number) for number in range(60)))
            assert 1 < open_sockets() - before <= direct.MOST_CONNECTIONS
            return answers

    before = open_sockets()
    with Client(server.address) as client, ThreadPoolExecutor(24) as threads:
        assert list(threads.map(lambda number: echo(client, number), range(300))) == list(range(300))
    assert asyncio.run(gather()) == list(range(60))
    assert open_sockets() == before


def test_calls_become_direct_again_after_a_restart(connect, socket_address, by_grpc, monkeypatch):
    monkeypatch.setattr(direct, "RETRY_SECONDS", 0)
    client = connect(socket_address, wait_for_server=True)
    for _ in range(2):
        with launched_server("cpu", address=socket_address) as server:
            server.logged("listening on")  # gRPC answers a moment before the direct socket exists.
            assert [echo(client, 1), echo(client, 2)] == [1, 2]
            by_grpc.clear()
            assert (echo(client, 3), by_grpc) == (3, [])
            server.process.kill()


@pytest.mark.parametrize("large", [False, True], ids=["while receiving", "while sending"])
def test_an_answer_that_comes_too_late_goes_to_no_other_call(connect, server, large):
    client = connect(server.address)
    echo(client, 1)
    with server.paused(), pytest.raises(DeadlineExceededError, match="within the timeout"):
        client.roi_pool(np.full((1, 1, 1, 8 << 20 if large else 1), 2, np.float32), **ONE_BIN, timeout=0.1)
    assert echo(client, 3) == 3


def test_a_server_that_dies_during_a_call_is_reported(connect):
    with monitored_server(f"--max-samples={1 << 40}") as server, ThreadPoolExecutor(1) as thread:
        call = thread.submit(connect(server.address).roi_align, **LONG_CALL)
        wait_until(lambda: busy_slots(server))
        server.process.kill()
        assert isinstance(call.exception(PATIENCE), UnavailableError)


def test_a_timeout_stops_the_work(connect, server):
    with pytest.raises(DeadlineExceededError, match="within the timeout"):
        connect(server.address).roi_align(**LONG_CALL, timeout=0.2)
    wait_until(lambda: not busy_slots(server), PATIENCE)


@pytest.mark.parametrize("ending", ["close", "Ctrl-C"])
def test_ending_a_blocking_call_stops_the_work(request, server, by_grpc, ending):
    def end():
        wait_until(lambda: busy_slots(server))
        client.close() if ending == "close" else signal.raise_signal(signal.SIGINT)

    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    with Client(server.address, timeout=600) as client:
        threading.Thread(target=end).start()
        with pytest.raises(CancelledError if ending == "close" else KeyboardInterrupt):
            client.roi_align(**LONG_CALL)
        wait_until(lambda: not busy_slots(server), PATIENCE)
    assert by_grpc == ["OpenDirect"]


@pytest.mark.parametrize("ending", ["close", "cancel"])
def test_ending_a_task_stops_the_work(server, by_grpc, ending):
    async def main():
        async with AsyncClient(server.address, timeout=600) as client:
            task = asyncio.create_task(client.roi_align(**LONG_CALL))
            await asyncio.to_thread(wait_until, lambda: busy_slots(server))
            await client.close() if ending == "close" else task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            await asyncio.to_thread(wait_until, lambda: not busy_slots(server), PATIENCE)

    asyncio.run(main())
    assert by_grpc == ["OpenDirect"]


@contextlib.contextmanager
def stand_in(cpu_client, address, monkeypatch, reply):
    """A direct socket beside a real server's gRPC. It answers one request a byte at a time, and then hangs up."""

    def serve():
        with listener.accept()[0] as connection, connection.makefile("rb") as stream:
            connection.sendall(bytes(16))
            *sizes, timeout = REQUEST_HEADER.unpack(stream.read(REQUEST_HEADER.size))
            method, traceparent, _ = (stream.read(size) for size in (*sizes[1:], sizes[0]))
            for byte in reply:
                connection.sendall(bytes([byte]))
                time.sleep(0.001)
            return method, traceparent, timeout

    def admit(self, channel, call, deadline, original=backend.RemoteBackend._call):
        return original(
            self, channel, GrpcCall(wire.METHODS["info"], b"") if call.method is direct.OPEN else call, deadline
        )

    monkeypatch.setattr(backend.RemoteBackend, "_call", admit)
    path = address.removeprefix("unix:")
    Path(path).symlink_to(cpu_client.address.removeprefix("unix:"))
    with socket.create_server(f"{path}.direct", family=socket.AF_UNIX) as listener, ThreadPoolExecutor(1) as thread:
        listener.settimeout(PATIENCE)
        yield thread.submit(serve)


def framed(body, status=0):
    return REPLY_HEADER.pack(len(body), status, 0) + body


NINE = wire.METHODS["roi_pool"].response(pooled={"dtype": "FP32", "shape": [1], "data": np.float32(9).tobytes()})


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (framed(NINE.SerializeToString()), 9),
        (framed(NINE.SerializeToString())[:7], 3),
        (framed(NINE.SerializeToString())[:-1], 3),
        (framed(b"the queue is full", 14), 3),
    ],
    ids=["whole", "cut in its header", "cut in its body", "unavailable"],
)
def test_a_reply_is_read_in_any_pieces_and_grpc_repeats_one_that_fails(
    connect, cpu_client, socket_address, monkeypatch, reply, expected
):
    with stand_in(cpu_client, socket_address, monkeypatch, reply) as served:
        assert echo(connect(socket_address, traceparent=lambda: "00-ab"), 3, timeout=90) == expected
    assert served.result() == (b"/aftermath.v1.PostProcess/RoiPool", b"00-ab", pytest.approx(90e6, abs=20e6))
