"""Steady calls from the shipped clients, with their default settings. Every answer is checked."""

import asyncio
import contextlib
import itertools
import json
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from aftermath import AftermathError, AsyncClient, Client
from servers import BIN

# Each language has an operator to itself, so that the servers' metrics tell them apart.
OPERATORS = {"C++": "roi_pool", "Python": "roi_align"}
THREADS = 3
PAUSE_SECONDS = 0.002


class PythonCallers:
    def __init__(self):
        self.stop = threading.Event()
        self.answered, self.failures = [], []
        self._numbers = itertools.count()

    @contextlib.contextmanager
    def _checked(self):
        try:
            yield
        except AftermathError as error:
            self.failures.append(str(error))

    def _request(self, client):
        number = next(self._numbers)
        features = np.full((1, 1, 1, 1), number, np.float32)
        return number, client.roi_align(features, [[0, 0, 0, 1, 1]], pooled_height=1, pooled_width=1)

    def _record(self, number, pooled):
        (self.answered if pooled.item() == number else self.failures).append(number)

    def call(self, client):
        while not self.stop.is_set():
            with self._checked():
                self._record(*self._request(client))
            time.sleep(PAUSE_SECONDS)

    async def call_async(self, address, tls):
        async with AsyncClient(address, tls=tls) as client:
            while not self.stop.is_set():
                with self._checked():
                    number, pooled = self._request(client)
                    self._record(number, await pooled)
                await asyncio.sleep(PAUSE_SECONDS)


@contextlib.contextmanager
def steady_calls(address, tls):
    """Gives a dictionary that, afterwards, has each language's count of right answers and its failures."""
    outcomes, python = {}, PythonCallers()
    command = [BIN / "steady-caller", address, tls.ca, tls.cert, tls.key]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as cpp,
        Client(address, tls=tls) as client,
        ThreadPoolExecutor(THREADS + 1) as pool,
    ):
        loops = [pool.submit(python.call, client) for _ in range(THREADS)]
        loops.append(pool.submit(asyncio.run, python.call_async(address, tls)))
        try:
            yield outcomes
        finally:
            python.stop.set()
            output, _ = cpp.communicate()
    for loop in loops:
        loop.result()
    outcomes["C++"] = json.loads(output)
    outcomes["Python"] = {"answered": len(python.answered), "failures": python.failures}
