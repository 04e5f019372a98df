"""Real servers, one for each device, on sockets of their own; and engines in the tests' process."""

import asyncio
import contextlib
import os
import tempfile
from pathlib import Path

import numpy as np
import pytest

from aftermath import AsyncClient, Client, Engine
from aftermath._remote import wire
from engines import engine_on_gpu
from servers import ServerExitedError, running_server

# Ultralytics reads these on import. It must not report usage, install anything, or touch the user's settings.
YOLO_SETTINGS = tempfile.TemporaryDirectory()
os.environ |= {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0", "YOLO_VERBOSE": "0", "YOLO_CONFIG_DIR": YOLO_SETTINGS.name}


@pytest.fixture(scope="session")
def cpu_client():
    with running_server("cpu") as address, Client(address) as client:
        yield client


@pytest.fixture(scope="session")
def cuda_client():
    try:
        with running_server("cuda") as address, Client(address) as client:
            yield client
    except ServerExitedError as error:
        if error.status < 0:
            raise
        pytest.skip(str(error).rpartition(" error ")[2])


@pytest.fixture(scope="session")
def engine():
    with Engine() as made:
        yield made


@pytest.fixture(scope="session")
def cuda_engine():
    return engine_on_gpu()


@pytest.fixture
def client(request):
    """A `Client` and an `Engine` on each device in turn. A test marked `remote` gets only the clients."""
    return request.getfixturevalue(request.param)


def pytest_generate_tests(metafunc):
    if "client" in metafunc.fixturenames:
        engines = [] if metafunc.definition.get_closest_marker("remote") else ["engine", "cuda_engine"]
        metafunc.parametrize("client", ["cpu_client", "cuda_client", *engines], indirect=True)


class Awaited:
    """An AsyncClient whose methods block. Each runs inside the event loop, `empty` too."""

    def __init__(self, loop, *arguments, **settings):
        self._loop, self._client = loop, AsyncClient(*arguments, **settings)

    def __getattr__(self, name):
        async def call(*arguments, **options):
            result = getattr(self._client, name)(*arguments, **options)
            return await result if asyncio.iscoroutine(result) else result

        return lambda *arguments, **options: self._loop.run_until_complete(call(*arguments, **options))


@pytest.fixture(params=["Client", "AsyncClient"])
def connect(request):
    """Makes clients of each kind in turn, and closes them after the test."""
    with contextlib.closing(asyncio.new_event_loop()) as loop, contextlib.ExitStack() as clients:

        def make(*arguments, **settings):
            is_blocking = request.param == "Client"
            made = Client(*arguments, **settings) if is_blocking else Awaited(loop, *arguments, **settings)
            return clients.enter_context(contextlib.closing(made))

        yield make


@pytest.fixture
def message_sizes(monkeypatch):
    """Of every operator's request and response."""
    sizes = []

    def encode_request(*arguments, original=wire.encode_request):
        sizes.append(len(request := original(*arguments)))
        return request

    def decode_tensors(method, response, original=wire.decode_tensors):
        sizes.append(len(response))
        return original(method, response)

    monkeypatch.setattr(wire, "encode_request", encode_request)
    monkeypatch.setattr(wire, "decode_tensors", decode_tensors)
    return sizes


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def real():
    """The folder of real model outputs and photos."""
    if not (folder := os.environ.get("AFTERMATH_TESTDATA")):
        pytest.skip("AFTERMATH_TESTDATA is not set")
    return Path(folder, "real")


@pytest.fixture
def socket_address():
    """Not under tmp_path, which can be too long for a socket."""
    with tempfile.TemporaryDirectory() as folder:
        yield f"unix:{folder}/socket"
