"""Real servers, one for each device, on sockets of their own."""

import os
import tempfile
from pathlib import Path

import numpy as np
import pytest

from aftermath import Client
from aftermath._remote import wire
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


@pytest.fixture(params=["cpu", "cuda"])
def client(request):
    return request.getfixturevalue(f"{request.param}_client")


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
