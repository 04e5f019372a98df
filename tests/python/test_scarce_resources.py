"""A server that is short of descriptors or memory, or whose log or monitoring port is misused, goes on serving."""

import contextlib
import json
import os
import re
import resource
import signal
import socket
import subprocess
import time
from pathlib import Path

import grpc
import pytest

from servers import BIN, Server, wait_until
from test_monitoring import scrape, total

NMS = "/aftermath.v1.PostProcess/Nms"
CHECK = "/grpc.health.v1.Health/Check"
SERVING = b"\x08\x01"


@contextlib.contextmanager
def limited_server(tmp_path, address, *flags, limits=(), piped_log=False):
    """With `piped_log`, the log is read only until the server listens."""
    small = ["--device=cpu", "--threads=2", "--slot-bytes=4MiB", "--large-staging-bytes=1"]
    command = ["prlimit", *limits, BIN / "aftermath-server", f"--listen={address}", "--http-listen=127.0.0.1:0"]
    with (
        (tmp_path / "log").open("wb", buffering=0) as log,
        subprocess.Popen([*command, *small, *flags], stderr=subprocess.PIPE if piped_log else log) as process,
        grpc.insecure_channel(address) as channel,
    ):
        try:
            for line in process.stderr or ():
                log.write(line)
                if b"listening on" in line:
                    break
            server = Server(process, tmp_path / "log", address)
            server.logged("listening on")
            yield server, channel
        finally:
            process.kill()


@pytest.fixture
def start(tmp_path, socket_address):
    return lambda *flags, **options: limited_server(tmp_path, socket_address, *flags, **options)


def status_kib(server, name):
    return int(re.search(rf"{name}:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1])


def cpu_seconds(server):
    user, system = Path(f"/proc/{server.process.pid}/stat").read_text().split()[13:15]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def descriptors(server):
    return len(list(Path(f"/proc/{server.process.pid}/fd").iterdir()))


def connect_http(server):
    host, port = server.http_address.split(":")
    return socket.create_connection((host, int(port)), timeout=30)


def code_of(channel, request):
    with pytest.raises(grpc.RpcError) as failure:
        channel.unary_unary(NMS)(request, timeout=30)
    return failure.value.code()


@pytest.mark.parametrize(
    "opening", [b"GET /metrics HTTP/1.1\r\n\r\n", b"GET /metrics HTTP/1.1\r\nA: ", b"GET\r\nA: b\r\n"]
)
def test_an_http_client_that_only_sends_is_cut_off(start, opening):
    with start() as (server, _), connect_http(server) as connection:
        before = status_kib(server, "VmHWM")
        with pytest.raises(ConnectionError):
            connection.sendall(opening * 4_000_000)
        assert status_kib(server, "VmHWM") - before < 16 << 10
        assert server.get("/readyz")[0] == 200


def test_http_connections_leave_descriptors_for_grpc_and_probes(start):
    with start(limits=["--nofile=256"]) as (server, channel), contextlib.ExitStack() as stack:
        for _ in range(300):
            stack.enter_context(connect_http(server))
        assert server.get("/readyz")[0] == 200
        assert descriptors(server) < 128
        assert channel.unary_unary(CHECK)(b"", timeout=30) == SERVING


def test_grpc_connections_leave_descriptors_for_probes(start):
    with start(limits=["--nofile=256"]) as (server, _), contextlib.ExitStack() as stack:
        server.logged("lowers --max-connections")
        for _ in range(300):
            stack.enter_context(socket.socket(socket.AF_UNIX)).connect(server.address.removeprefix("unix:"))
        assert server.get("/readyz")[0] == 200
        assert descriptors(server) < 128


def test_without_a_free_descriptor_the_http_listener_waits(start):
    with start() as (server, _):
        usual = resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (3, usual[1]))
        with connect_http(server) as connection:
            connection.sendall(b"GET http://localhost/livez HTTP/1.1\r\n\r\n")
            before = cpu_seconds(server)
            time.sleep(1)
            assert cpu_seconds(server) - before < 0.1
            resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, usual)
            assert connection.recv(100).startswith(b"HTTP/1.1 200")


def test_a_log_that_nobody_reads_holds_up_no_call_and_no_stop(start):
    with start("--log-requests=failed", piped_log=True) as (server, channel):
        for _ in range(5500):
            assert code_of(channel, b"") == grpc.StatusCode.INVALID_ARGUMENT
        assert total(scrape(server), "dropped_log_lines_total") > 0
        server.process.terminate()
        assert server.process.wait(30) == 0


def test_a_message_that_the_memory_limit_has_no_room_for_is_refused(start):
    with start("--slot-bytes=32MiB", "--large-staging-bytes=128MiB", limits=[f"--data={512 << 20}"]) as running:
        server, channel = running
        room = int(server.logged(r"messages of up to (\d+) bytes")[1])
        assert code_of(channel, bytes(122 << 20)) == grpc.StatusCode.RESOURCE_EXHAUSTED
        assert code_of(channel, bytes(room)) == grpc.StatusCode.INVALID_ARGUMENT
        assert channel.unary_unary(CHECK)(b"", timeout=30) == SERVING


def test_running_out_of_memory_inside_grpc_is_a_logged_exit(start):
    with start("--log-format=json", limits=["--core=0"]) as (server, channel):
        limit = (status_kib(server, "VmData") << 10) + (16 << 20)
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (limit, limit))
        assert code_of(channel, bytes(200 << 20)) == grpc.StatusCode.UNAVAILABLE
        assert server.process.wait(30) != 0
        last = json.loads(server.log.splitlines()[-1])
        assert (last["level"], "out of memory" in last["message"]) == ("error", True)


def test_any_crash_leaves_a_line(start):
    with start(limits=["--core=0"]) as (server, _):
        server.process.send_signal(signal.SIGSEGV)
        assert server.process.wait(30) == -signal.SIGSEGV
        assert re.search(r"^\d{4}-[\d-]+T[\d:.]+Z error the server has crashed$", server.log, re.MULTILINE)


def test_a_client_may_ping_an_idle_connection_about_every_second(start):
    options = {"keepalive_time_ms": 1200, "keepalive_permit_without_calls": 1, "http2.max_pings_without_data": 0}
    with (
        start() as (server, _),
        grpc.insecure_channel(server.address, [(f"grpc.{name}", value) for name, value in options.items()]) as channel,
    ):
        states = []
        channel.subscribe(states.append, try_to_connect=True)
        wait_until(lambda: grpc.ChannelConnectivity.READY in states)
        time.sleep(6)  # gRPC closes a connection at its third early ping.
        assert states[-1] == grpc.ChannelConnectivity.READY


def test_grpc_knows_every_experiment_that_the_server_names(start):
    with start("--log-level=debug") as (server, _):
        assert "experiment:" not in server.log
