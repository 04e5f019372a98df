"""Deadlines, retries, errors and asyncio, against a stand-in server that can be told to misbehave."""

import asyncio
import contextlib
import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import grpc
import numpy as np
import pytest

import aftermath
from aftermath import AsyncClient, Client

POOL = {"pooled_height": 1, "pooled_width": 1}
# A RoiPoolResponse whose tensor is FP32 [0], then two fields that this version does not know.
RESPONSE = bytes.fromhex("0a05 0801 120100" + "7801" + "820102abcd")


@contextlib.contextmanager
def stand_in(address, handle):
    handlers = {"RoiPool": grpc.unary_unary_rpc_method_handler(handle)}
    service = grpc.method_handlers_generic_handler("aftermath.v1.PostProcess", handlers)
    server = grpc.server(ThreadPoolExecutor(2), [service], options=[("grpc.max_receive_message_length", -1)])
    server.add_insecure_port(address)
    server.start()
    try:
        yield
    finally:
        server.stop(0).wait()


def blocking(address, features, settings, **options):
    with Client(address, **settings) as client:
        return client.roi_pool(features, [], **POOL, **options)


def with_asyncio(address, features, settings, **options):
    async def main():
        async with AsyncClient(address, **settings) as client:
            return await client.roi_pool(features, [], **POOL, **options)

    return asyncio.run(main())


@pytest.fixture(params=[blocking, with_asyncio])
def call(request, socket_address):
    return lambda size=1, settings=(), **options: request.param(
        socket_address, np.zeros(size, np.float32), dict(settings), **options
    )


def hang(_, context):
    ended = threading.Event()
    context.add_callback(ended.set)
    ended.wait(10)
    return RESPONSE


@pytest.mark.parametrize("size", [1, 3_000_000])
def test_unavailable_is_retried_whatever_the_size(socket_address, call, size):
    attempts = []

    def busy_twice(request, context):
        attempts.append(len(request))
        if len(attempts) <= 2:
            context.abort(grpc.StatusCode.UNAVAILABLE, "the queue is full")
        return RESPONSE

    with stand_in(socket_address, busy_twice):
        assert call(size).shape == (0,)
    assert len(attempts) == 3
    assert min(attempts) > 4 * size


@pytest.mark.parametrize(
    ("code", "kind", "expected_attempts"),
    [
        (grpc.StatusCode.INVALID_ARGUMENT, aftermath.InvalidArgumentError, 1),
        (grpc.StatusCode.RESOURCE_EXHAUSTED, aftermath.ResourceExhaustedError, 1),
        (grpc.StatusCode.CANCELLED, aftermath.CancelledError, 5),
        (grpc.StatusCode.UNAVAILABLE, aftermath.UnavailableError, 5),
        (grpc.StatusCode.INTERNAL, aftermath.AftermathError, 1),
    ],
)
def test_a_status_becomes_an_exception_with_the_servers_message(socket_address, call, code, kind, expected_attempts):
    attempts = []

    def refuse(_, context):
        attempts.append(code)
        context.abort(code, "rois: 100% wrong")

    with stand_in(socket_address, refuse), pytest.raises(kind) as raised:
        call()
    assert len(attempts) == expected_attempts
    for error in (raised.value, pickle.loads(pickle.dumps(raised.value))):
        assert (type(error), error.code, str(error)) == (kind, code, "rois: 100% wrong")


@pytest.mark.parametrize(
    ("settings", "options", "seconds"), [({}, {}, 30), ({"timeout": 7}, {}, 7), ({"timeout": 7}, {"timeout": 90}, 90)]
)
def test_every_call_has_a_deadline(socket_address, call, settings, options, seconds):
    remaining = []
    with stand_in(socket_address, lambda _, context: remaining.append(context.time_remaining()) or RESPONSE):
        call(settings=settings, **options)
    assert remaining == [pytest.approx(seconds, abs=3)]


def test_an_endless_timeout_is_not_an_expired_one(socket_address, call):
    with stand_in(socket_address, lambda *_: RESPONSE):
        assert call(timeout=float("inf")).shape == (0,)


def test_a_slow_server_exceeds_the_deadline(socket_address, call):
    with stand_in(socket_address, hang), pytest.raises(aftermath.DeadlineExceededError, match="within the timeout"):
        call(timeout=0.1)


def test_no_server_says_how_to_start_one(socket_address, call):
    with pytest.raises(aftermath.UnavailableError, match=f"no server answers at {socket_address}.*aftermath-server"):
        call()


def test_wait_for_server_outlasts_the_retries(socket_address, call):
    with ThreadPoolExecutor() as pool:
        result = pool.submit(call, settings={"wait_for_server": True})
        assert not wait([result], timeout=1).done
        with stand_in(socket_address, lambda *_: RESPONSE):
            assert result.result().shape == (0,)


def test_an_older_server_is_named(socket_address):
    with (
        stand_in(socket_address, hang),
        Client(socket_address) as client,
        pytest.raises(aftermath.AftermathError, match="has no method Info"),
    ):
        client.info()


@pytest.mark.parametrize("kind", [Client, AsyncClient])
@pytest.mark.parametrize(
    "address", ["localhost", "http://localhost:1", "/run/socket", ":1", "unix:", "localhost:99999"]
)
def test_a_malformed_address_is_refused_at_once(kind, address):
    with pytest.raises(aftermath.InvalidArgumentError, match="host:port or unix:PATH"):
        kind(address)


def test_a_sockets_path_is_not_read_as_a_uri(socket_address):
    with stand_in(f"{socket_address}%20%3F%2541", lambda *_: RESPONSE):
        assert blocking(f"{socket_address} ?%41", np.zeros(1), {}).shape == (0,)


def test_the_address_can_come_from_the_environment(monkeypatch, socket_address):
    monkeypatch.setenv("AFTERMATH_SERVER", socket_address)
    with stand_in(socket_address, lambda *_: RESPONSE):
        assert blocking(None, np.zeros(1), {}).shape == (0,)


def test_a_pickled_client_is_a_new_one_with_the_same_arguments(socket_address):
    remaining = []
    with stand_in(socket_address, lambda _, context: remaining.append(context.time_remaining()) or RESPONSE):
        with Client(socket_address) as original:
            original.timeout = 90
            original.roi_pool(np.zeros(1), [], **POOL)
        with pickle.loads(pickle.dumps(original)) as copy:
            copy.roi_pool(np.zeros(1), [], **POOL)
    assert remaining == [pytest.approx(90, abs=3)] * 2


def test_a_closed_client_says_so(socket_address):
    with Client(socket_address) as client:
        pass
    with pytest.raises(aftermath.AftermathError, match="closed"):
        client.info()


def test_closing_a_client_cancels_its_calls(socket_address):
    client = Client(socket_address)

    def close_then_hang(request, context):
        client.close()
        return hang(request, context)

    with stand_in(socket_address, close_then_hang), pytest.raises(aftermath.CancelledError):
        client.roi_pool(np.zeros(1), [], **POOL)


@pytest.mark.parametrize("kind", [Client, AsyncClient])
def test_a_call_that_races_close_is_cancelled(socket_address, kind):
    """`traceparent` is asked after the client has been found open, and before gRPC is called."""

    def close():
        closing = client.close()
        if kind is AsyncClient:
            with contextlib.suppress(StopIteration):
                closing.send(None)

    client = kind(socket_address, traceparent=close)
    run = asyncio.run if kind is AsyncClient else lambda result: result
    with stand_in(socket_address, lambda *_: RESPONSE), pytest.raises(aftermath.CancelledError, match="closed"):
        run(client.roi_pool(np.zeros(1), [], **POOL))


@pytest.fixture
def interruptible():
    """A shell starts its background jobs with SIGINT ignored, and Python then leaves it so."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@pytest.mark.usefixtures("interruptible")
def test_an_interrupted_call_stops_on_the_server(socket_address):
    ended = threading.Event()

    def interrupt(request, context):
        context.add_callback(ended.set)
        signal.raise_signal(signal.SIGINT)
        return hang(request, context)

    with stand_in(socket_address, interrupt), Client(socket_address) as client:
        with pytest.raises(KeyboardInterrupt):
            client.roi_pool(np.zeros(1), [], **POOL)
        assert ended.wait(5)


@pytest.mark.parametrize("stream", [False, True])
def test_the_stream_argument_is_taken(socket_address, call, stream):
    with stand_in(socket_address, lambda *_: RESPONSE):
        assert call(settings={"stream": stream}).shape == (0,)


def test_an_async_client_serves_one_event_loop_after_another(socket_address):
    client = AsyncClient(socket_address)
    with stand_in(socket_address, lambda *_: RESPONSE):
        for _ in range(2):
            assert asyncio.run(client.roi_pool(np.zeros(1), [], **POOL)).shape == (0,)


def test_cancelling_a_task_cancels_its_call(socket_address):
    started, ended = threading.Event(), threading.Event()

    def handle(request, context):
        context.add_callback(ended.set)
        started.set()
        return hang(request, context)

    async def main():
        async with AsyncClient(socket_address) as client:
            task = asyncio.create_task(client.roi_pool(np.zeros(1), [], **POOL))
            assert await asyncio.to_thread(started.wait, 5)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            assert await asyncio.to_thread(ended.wait, 5)

    with stand_in(socket_address, handle):
        asyncio.run(main())
