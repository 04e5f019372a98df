import contextlib
import os
import re
import signal
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from pathlib import Path

from aftermath import Client, UnavailableError

ROOT = Path(__file__).parents[2]
BIN = Path(os.environ.get("AFTERMATH_BIN", ROOT / "build/bin")).resolve()
START_SECONDS = 60


class ServerExitedError(Exception):
    def __init__(self, status, log):
        super().__init__(log.strip())
        self.status = status


def wait_until(condition, seconds=START_SECONDS, pause=0.01):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(pause)
    return value


class Server:
    def __init__(self, process, log_file, address):
        self.process = process
        self.address = address
        self._log_file = log_file

    @property
    def log(self):
        return self._log_file.read_text()

    def wait_until(self, condition):
        def while_running():
            status = self.process.poll()
            if (value := condition()) or status is None:
                return value
            raise ServerExitedError(status, self.log)

        return wait_until(while_running)

    @contextlib.contextmanager
    def paused(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            os.waitpid(self.process.pid, os.WUNTRACED)
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def logged(self, pattern):
        return self.wait_until(lambda: re.search(pattern, self.log))

    @property
    def tcp_address(self):
        return self.logged(r"listening on ([\d.]+:\d+)")[1]

    @property
    def http_address(self):
        return self.logged(r"probes at http://([\d.]+:\d+)")[1]

    def get(self, path):
        """The status and the text of one of the pages of --http-listen."""
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            response = direct.open(f"http://{self.http_address}{path}", timeout=START_SECONDS)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, response.read().decode()


@contextlib.contextmanager
def launched_server(device, *flags, address=None):
    """It may still be starting."""
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w") as log:
        address = address or f"unix:{folder}/socket"
        command = [BIN / "aftermath-server", "--listen", address, "--device", device, *flags]
        with subprocess.Popen(command, stdout=log, stderr=log) as process:
            try:
                yield Server(process, Path(log.name), address)
            finally:
                process.terminate()


@contextlib.contextmanager
def monitored_server(*flags, device="cpu"):
    """Ready on a Unix socket and a free port, with HTTP on another."""
    flags = [
        "--listen=127.0.0.1:0",
        "--http-listen=127.0.0.1:0",
        "--slot-bytes=4MiB",
        "--large-staging-bytes=1",
        *flags,
    ]
    with launched_server(device, *flags) as server:
        server.logged("listening on")
        yield server


@contextlib.contextmanager
def running_server(device, *flags, address=None):
    with launched_server(device, *flags, address=address) as server:
        server.wait_until(lambda: answers(server.address))
        yield server.address


def answers(address):
    """Takes some tenths of a second to say no, as the client retries."""
    with Client(address) as client, contextlib.suppress(UnavailableError):
        return bool(client.info())
    return False
