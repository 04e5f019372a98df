import contextlib
import socket
import subprocess

import requests

import servers

PATIENCE_SECONDS = 180

# A proxy in the environment has no business with loopback.
http = requests.Session()
http.trust_env = False


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextlib.contextmanager
def running(command, log, **options):
    with log.open("a") as output, subprocess.Popen(command, stdout=output, stderr=output, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition):
    return servers.wait_until(condition, PATIENCE_SECONDS, pause=0.1)


def answers(url, **options):
    with contextlib.suppress(requests.ConnectionError, requests.Timeout):
        return http.get(url, timeout=10, **options).ok
    return False
