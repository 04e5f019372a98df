"""Calls in quick succession share a stream, and behave as calls of their own do."""

import gc
import signal
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import aftermath
import heads
from aftermath import Client, _wire
from outcomes import outcome
from servers import running_server, wait_until

POOL = {"rois": [[0, 0, 0, 0, 0]], "pooled_height": 1, "pooled_width": 1}
MAP = np.ones((1, 1, 1, 1), np.float32)
RESPONSE = _wire.RESPONSES["RoiPool"](pooled={"dtype": "FP32", "shape": [0]}).SerializeToString()
Reply = _wire.RESPONSES["Stream"]


class StandIn:
    """Notes how each request came. `answer` gives the replies on a stream."""

    def __init__(self):
        self.ways = []
        self.streams = []
        self.answer = lambda _: Reply(response=RESPONSE)

    def call(self, *_):
        self.ways.append("call")
        return RESPONSE

    def stream(self, requests, context):
        self.streams.append(context)
        for _ in requests:
            self.ways.append("stream")
            yield self.answer(context).SerializeToString()

    def wait_for_the_end_of_streams(self):
        wait_until(lambda: not any(context.is_active() for context in self.streams))


def hang(context):
    wait_until(lambda: not context.is_active())
    return Reply()


@pytest.fixture
def stand_in(socket_address):
    stand_in = StandIn()
    handlers = {
        "RoiPool": grpc.unary_unary_rpc_method_handler(stand_in.call),
        "Stream": grpc.stream_stream_rpc_method_handler(stand_in.stream),
    }
    server = grpc.server(
        ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler(_wire.SERVICE.full_name, handlers)]
    )
    server.add_insecure_port(socket_address)
    stand_in.port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    yield stand_in
    server.stop(0).wait()


@pytest.fixture
def streaming(stand_in, socket_address):
    with Client(socket_address) as client:
        wait_until(lambda: pool(client) is not None and stand_in.streams)
        stand_in.ways.clear()
        yield client


def pool(client, **options):
    return client.roi_pool(MAP, **POOL, **options)


def test_a_lone_call_opens_no_stream_and_a_run_of_them_few(stand_in, socket_address):
    with Client(socket_address) as client:
        for _ in range(30):
            pool(client)
    assert stand_in.ways[0] == "call"
    assert stand_in.ways.count("stream") > 25
    assert len(stand_in.streams) < 5


@pytest.mark.parametrize(
    ("address", "settings", "streams"),
    [
        ("127.0.0.1:{}", {}, True),
        ("127.0.0.1:{}", {"stream": False}, False),
        ("127.0.0.1:{}", {"traceparent": lambda: None}, False),
        ("dns:///127.0.0.1:{}", {}, False),
        ("dns:///127.0.0.1:{}", {"stream": True}, True),
    ],
)
def test_which_clients_stream(stand_in, address, settings, streams):
    with Client(address.format(stand_in.port), **settings) as client:
        for _ in range(5):
            pool(client)
    assert ("stream" in stand_in.ways) == streams


def test_an_interceptor_sees_every_call(stand_in, socket_address, monkeypatch):
    class Interceptor(grpc.UnaryUnaryClientInterceptor):
        def intercept_unary_unary(self, proceed, details, request):
            return proceed(details, request)

    plain = grpc.insecure_channel
    monkeypatch.setattr(grpc, "insecure_channel", lambda *given: grpc.intercept_channel(plain(*given), Interceptor()))
    with Client(socket_address) as client:
        for _ in range(3):
            pool(client)
    assert stand_in.ways == ["call"] * 3


def test_a_refusal_is_raised_once_and_the_stream_goes_on(stand_in, streaming):
    stand_in.answer = lambda _: Reply(code=grpc.StatusCode.RESOURCE_EXHAUSTED.value[0], message="too much")
    for _ in range(2):
        with pytest.raises(aftermath.ResourceExhaustedError, match=r"^too much$"):
            pool(streaming)
    assert stand_in.ways == ["stream"] * 2


@pytest.mark.parametrize("ends_the_stream", [False, True])
@pytest.mark.parametrize("code", [grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED])
def test_what_is_worth_retrying_becomes_a_call_of_its_own(stand_in, streaming, code, ends_the_stream):
    stand_in.answer = lambda context: context.abort(code, "") if ends_the_stream else Reply(code=code.value[0])
    assert pool(streaming).shape == (0,)
    assert stand_in.ways == ["stream", "call"]


@pytest.mark.parametrize("code", [grpc.StatusCode.UNIMPLEMENTED, grpc.StatusCode.PERMISSION_DENIED])
def test_a_stream_that_is_turned_away_is_not_tried_again(stand_in, streaming, code):
    stand_in.answer = lambda context: context.abort(code, "")
    for _ in range(3):
        pool(streaming)
    assert stand_in.ways == ["stream", "call", "call", "call"]


@pytest.mark.parametrize(("timeout", "latest"), [(20, 20.625), (900, 901)])
def test_a_stream_ends_no_sooner_than_its_call_may_and_little_later(stand_in, streaming, timeout, latest):
    remaining = []
    stand_in.answer = lambda context: remaining.append(context.time_remaining()) or Reply(response=RESPONSE)
    wait_until(lambda: pool(streaming, timeout=timeout) is not None and remaining)
    # gRPC rounds a timeout up to three digits on the wire.
    assert timeout <= remaining[0] <= latest * 1.01


def test_a_slow_server_exceeds_the_deadline(stand_in, streaming):
    def call_until_streamed():
        while True:
            pool(streaming, timeout=1)

    stand_in.answer = hang
    with pytest.raises(aftermath.DeadlineExceededError, match="within the timeout"):
        call_until_streamed()
    assert stand_in.ways[-1] == "stream"


def test_closing_a_client_cancels_a_streamed_call(stand_in, streaming):
    stand_in.answer = lambda context: streaming.close() or hang(context)
    with pytest.raises(aftermath.CancelledError):
        pool(streaming)


@pytest.fixture
def interruptible():
    """A shell starts its background jobs with SIGINT ignored, and Python then leaves it so."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@pytest.mark.usefixtures("interruptible")
def test_an_interrupted_call_stops_and_leaves_its_reply_to_no_other(stand_in, streaming):
    usual = stand_in.answer
    stand_in.answer = lambda context: signal.raise_signal(signal.SIGINT) or hang(context)
    with pytest.raises(KeyboardInterrupt):
        pool(streaming)
    stand_in.wait_for_the_end_of_streams()
    stand_in.answer = usual
    assert all(pool(streaming).shape == (0,) for _ in range(3))


def test_a_call_does_not_wait_for_another_threads_use_of_the_stream(stand_in, streaming):
    stand_in.answer = lambda _: Reply(response=RESPONSE) if pool(streaming).shape == (0,) else Reply()
    pool(streaming)
    assert stand_in.ways == ["stream", "call"]


def test_a_dropped_client_ends_its_stream(stand_in, socket_address):
    client = Client(socket_address, timeout=600)
    while not stand_in.streams:
        pool(client)
    del client
    gc.collect()
    stand_in.wait_for_the_end_of_streams()


def test_answers_and_errors_are_those_of_calls_of_their_own(client, rng):
    wrong = heads.yolov8(rng)
    wrong["head"][2, 7, 1234] = np.nan
    large_answer = {"features": MAP, **POOL, "pooled_height": 300, "pooled_width": 300}
    with Client(client.address, stream=False) as plain, Client(client.address, stream=True) as streaming:
        for op, arguments in [("detect", heads.yolov8(rng)), ("detect", wrong), ("roi_pool", large_answer)] * 2:
            assert outcome(streaming, op, arguments) == outcome(plain, op, arguments)


def test_threads_get_their_own_answers(client):
    def call(number):
        return client.roi_pool(MAP * number, **POOL).item()

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(call, range(1000))) == list(range(1000))


def test_a_stream_neither_holds_up_a_stopping_server_nor_misses_the_next(socket_address):
    with Client(socket_address, wait_for_server=True, timeout=600) as client:
        for _ in range(2):
            with running_server("cpu", address=socket_address):
                assert all(pool(client).item() == 1 for _ in range(5))
