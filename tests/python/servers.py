import contextlib
import os
import subprocess
import tempfile
import time
from pathlib import Path

from aftermath import Client, UnavailableError

ROOT = Path(__file__).parents[2]
BIN = Path(os.environ.get("AFTERMATH_BIN", ROOT / "build/bin")).resolve()
START_SECONDS = 60


class ServerExitedError(Exception):
    def __init__(self, status, log):
        super().__init__(log.strip())
        self.status = status


@contextlib.contextmanager
def running_server(device, *flags, address=None):
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w+") as log:
        address = address or f"unix:{folder}/socket"
        command = [BIN / "aftermath-server", "--listen", address, "--device", device, *flags]
        with subprocess.Popen(command, stdout=log, stderr=log) as server:
            try:
                deadline = time.monotonic() + START_SECONDS
                while not answers(address):
                    if server.poll() is not None:
                        raise ServerExitedError(server.returncode, Path(log.name).read_text())
                    assert time.monotonic() < deadline, "the server did not start"
                yield address
            finally:
                server.terminate()


def answers(address):
    """Takes some tenths of a second to say no, as the client retries."""
    with Client(address) as client, contextlib.suppress(UnavailableError):
        return bool(client.info())
    return False
