"""Probes, metrics, the log and the dashboard, as Kubernetes, Prometheus and a log collector meet them."""

import contextlib
import json
import os
import re
import socket
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import promql_parser
import pytest
import tritonclient.grpc as triton
from prometheus_client.parser import text_string_to_metric_families
from tritonclient.utils import InferenceServerException

import aftermath
from aftermath import Client
from servers import ROOT, launched_server, monitored_server, wait_until
from test_command_line import Command

TRACE, SPAN = "0123456789abcdef" * 2, "fedcba9876543210"
TRACEPARENT = f"00-{TRACE}-{SPAN}-01"
FORGERY = '"} 1\n{"level":"error","message":"forged"}\r\u2028\x1b[2J'


def keep_one(client):
    (found,) = client.nms([[0, 0, 10, 10], [1, 1, 10, 10]], [0.75, 0.5], iou_threshold=0.5)
    assert found.indices.tolist() == [0]


def scrape(server):
    status, text = server.get("/metrics")
    assert status == 200
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def total(samples, name, **labels):
    matching = [s.value for s in samples if s.name == f"aftermath_{name}" and labels.items() <= s.labels.items()]
    assert matching, f"no series {name} {labels}"
    return sum(matching)


def final_log(server):
    """Stops the server, which writes the lines that are still queued."""
    server.process.terminate()
    assert server.process.wait() == 0
    return server.log


def events(server):
    return [json.loads(line) for line in final_log(server).splitlines()]


def raw_call(server, method, request=b"", metadata=None):
    with grpc.insecure_channel(server.address) as channel, pytest.raises(grpc.RpcError) as failure:
        channel.unary_unary(method)(request, metadata=metadata)
    return failure.value.code()


def send_forgeries(server):
    assert raw_call(server, f"/a.B/{FORGERY}") == grpc.StatusCode.UNIMPLEMENTED
    assert raw_call(server, "/grpc.health.v1.Health/Check", b"\n\x02\xff\xfe") == grpc.StatusCode.INVALID_ARGUMENT
    raw_call(server, "/aftermath.v1.PostProcess/Nms", metadata=[("traceparent", '","level":"forged')])
    with triton.InferenceServerClient(server.address) as stock, pytest.raises(InferenceServerException):
        stock.infer(FORGERY, [])
    with Client(server.address) as client, pytest.raises(aftermath.InvalidArgumentError):
        client.nms([[0, 0, 1, 1]], [1], preset=FORGERY)


def test_a_starting_server_is_alive_but_not_ready(tmp_path):
    presets = tmp_path / "presets"
    os.mkfifo(presets)  # Start-up stops here until it is written.
    with launched_server("cpu", "--http-listen=127.0.0.1:0", f"--presets={presets}") as server:
        try:
            assert (server.get("/livez")[0], server.get("/readyz")) == (200, (503, "starting\n"))
            assert total(scrape(server), "ready") == 0
        finally:
            presets.write_text((ROOT / "examples/presets.json").read_text())
        wait_until(lambda: server.get("/readyz")[0] == 200)
        assert total(scrape(server), "ready") == 1
        with Client(server.address) as client:
            keep_one(client)


def test_sigterm_ends_readiness_before_service():
    with monitored_server("--drain-delay-ms=600000") as server, Client(server.address) as client:
        server.process.terminate()
        server.logged("not ready")
        assert (server.get("/livez")[0], server.get("/readyz")) == (200, (503, "stopping\n"))
        assert "starting or stopping" in Command(server.address).refusal("health")
        with triton.InferenceServerClient(server.address) as stock:
            assert (stock.is_server_live(), stock.is_server_ready()) == (True, False)
        keep_one(client)
        server.process.terminate()
        assert server.process.wait() == 0


def test_an_aged_connection_is_replaced_without_losing_a_call():
    with monitored_server("--max-connection-age-ms=50") as server, grpc.insecure_channel(server.address) as channel:
        watch = channel.unary_stream("/grpc.health.v1.Health/Watch")(b"")
        next(watch)
        states = []
        channel.subscribe(states.append)
        with Client(server.tcp_address) as client:
            wait_until(lambda: keep_one(client) or grpc.ChannelConnectivity.IDLE in states)
            for _ in range(200):
                keep_one(client)
        assert watch.is_active()


def test_silent_and_wrong_http_clients_hold_up_no_probe():
    with monitored_server() as server, contextlib.ExitStack() as stack:
        host, port = server.http_address.split(":")
        for opening in [
            b"",
            b"GET /metr",
            b"\xff\x00\r\n\r\n",
            b"POST /livez HTTP/1.1\r\nContent-Length: 9\r\n\r\n",
        ] * 20:
            stack.enter_context(socket.create_connection((host, int(port)))).sendall(opening)
        assert [server.get(path)[0] for path in ("/readyz?verbose", "/", "/metrics/x")] == [200, 404, 404]


def test_requests_are_counted_by_operator_device_and_status():
    with monitored_server("--max-images=1") as server, Client(server.address, shrink=False) as client:
        for _ in range(3):
            keep_one(client)
        client.roi_pool(np.ones((1, 250, 10, 10), np.float32), [[0, 0, 0, 9, 9]], pooled_height=2, pooled_width=5)
        with pytest.raises(aftermath.InvalidArgumentError):
            client.nms([[0, 0, 1, 1]], [np.nan], iou_threshold=0.5)
        with pytest.raises(aftermath.ResourceExhaustedError):
            client.nms(np.zeros((2, 1, 4)), np.zeros((2, 1)), iou_threshold=0.5)
        samples = scrape(server)

    nms, pool = {"operator": "nms", "device": "cpu"}, {"operator": "roi_pool", "device": "cpu"}
    assert [total(samples, "requests_total", **labels) for labels in (nms, pool, {})] == [4, 1, 6]
    assert total(samples, "errors_total", **nms, code="INVALID_ARGUMENT") == 1
    assert total(samples, "errors_total", operator="nms", device="none", code="RESOURCE_EXHAUSTED") == 1
    assert total(samples, "errors_total") == 2
    assert total(samples, "received_bytes_total", **pool) == pytest.approx(100_000, abs=100)
    assert total(samples, "sent_bytes_total", **pool) == pytest.approx(10_000, abs=100)
    timers = ["request", "queue", "copy", "compute"]
    assert [total(samples, f"{timer}_seconds_count", **nms) for timer in timers] == [3, 4, 4 + 3, 4]
    whole, *parts = (total(samples, f"{timer}_seconds_sum", **pool) for timer in timers)
    assert min(parts) > 0
    assert sum(parts) < whole
    assert total(samples, "limit", flag="max-images") == 1


def test_the_counts_agree_with_info_on_where_requests_ran():
    with monitored_server(device="auto") as server, Client(server.address) as client:
        for _ in range(40):
            keep_one(client)
        samples = scrape(server)
        for device, count in client.info().requests.items():
            assert count == 0 or total(samples, "requests_total", device=device) == count
        assert total(samples, "requests_total") == 40


def test_gauges_and_queue_time_follow_the_load(rng):
    boxes = (rng.random((1_000_000, 4)) * 1000 + [0, 0, 1000, 1000]).astype(np.float32)
    with monitored_server("--large-lanes=1", f"--max-iou-tests={10**15}") as server, ThreadPoolExecutor() as pool:

        def load():
            samples = scrape(server)
            return [total(samples, name, size="large") for name in ("slots", "busy_slots", "queued_requests")]

        with Client(server.address, timeout=600) as client:
            for _ in range(2):
                # With max_per_class no spatial index spares any pair.
                pool.submit(
                    client.nms, boxes, np.ones(len(boxes), np.float32), iou_threshold=0.999, max_per_class=999_999
                )
            wait_until(lambda: load() == [1, 1, 1])
            assert total(scrape(server), "held_bytes") > 2 * boxes.nbytes
        wait_until(lambda: total(scrape(server), "errors_total", code="CANCELLED") == 2)
        assert load() == [1, 0, 0]
        assert total(scrape(server), "queue_seconds_count") == 2


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_callers_add_no_series_and_forge_no_line(log_format):
    with monitored_server(f"--log-format={log_format}", "--log-level=debug") as server:
        before = [(sample.name, sample.labels) for sample in scrape(server)]
        send_forgeries(server)
        samples = scrape(server)
        assert [(sample.name, sample.labels) for sample in samples] == before
        assert total(samples, "errors_total", operator="unknown", code="NOT_FOUND") == 1
        assert total(samples, "dropped_calls_total", reason="unknown_method") == 1
        assert "forged" in final_log(server)
        assert "trace_id" not in server.log
        for line in server.log.splitlines():
            assert line.isprintable()
            start = " ".join(list(json.loads(line).values())[:2]) if log_format == "json" else line
            assert re.match(r"\d{4}-[\d-]+T[\d:.]+Z (debug|info|warning)\b", start)


def test_each_client_sends_the_trace_id_that_the_log_carries():
    with monitored_server("--log-format=json", "--log-requests=all") as server:
        parents = iter([TRACEPARENT, None, "no\nheader"])
        with Client(server.address, traceparent=lambda: next(parents)) as client:
            for _ in range(3):
                keep_one(client)
        command = Command(server.address)
        for command.environment["TRACEPARENT"] in (TRACEPARENT, "no\nheader"):
            command("nms", "--boxes=[[0,0,1,1]]", "--scores=[1]", "--iou-threshold=0.5")
        requests = [event for event in events(server) if "operator" in event]
    assert [event.get("trace_id") for event in requests] == [TRACE, None, None, TRACE, None]
    assert requests[0].items() >= {"span_id": SPAN, "operator": "nms", "device": "cpu", "code": "OK"}.items()
    assert requests[0]["total_us"] >= requests[0]["compute_us"] >= 0


@pytest.mark.parametrize(
    ("choice", "codes"), [("none", []), ("failed", ["INVALID_ARGUMENT"]), ("all", ["OK", "INVALID_ARGUMENT"])]
)
def test_the_flag_chooses_the_requests_that_are_logged_and_none_shows_its_data(choice, codes):
    with (
        monitored_server("--log-format=json", f"--log-requests={choice}") as server,
        Client(server.address, shrink=False) as client,
    ):
        client.panoptic_merge([[5]], [[987654321]], thing_ids=[5])
        with pytest.raises(aftermath.InvalidArgumentError, match="987654321"):
            client.panoptic_merge([[987654321]], [[0]], thing_ids=[5])
        assert [event["code"] for event in events(server) if "code" in event] == codes
        assert "987654321" not in server.log


def selectors_and_groups(node):
    """Each metric that a query reads, with the labels that it filters or groups it by."""
    if isinstance(node, promql_parser.VectorSelector):
        return [(node.name, {matcher.name for matcher in node.matchers.matchers})]
    children = [getattr(node, name, None) for name in ("expr", "lhs", "rhs", "vector_selector")]
    groups = set(node.modifier.labels) if isinstance(node, promql_parser.AggregateExpr) and node.modifier else set()
    return [
        (name, labels | groups)
        for child in [*filter(None, children), *getattr(node, "args", [])]
        for name, labels in selectors_and_groups(child)
    ]


def test_the_dashboard_and_the_manual_name_the_real_metrics():
    with monitored_server() as server:
        real = {sample.name: {*sample.labels, "job", "instance"} for sample in scrape(server)}
    dashboard = json.loads((ROOT / "deploy/grafana/aftermath.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    for query in queries:
        used = selectors_and_groups(promql_parser.parse(query.replace("$__rate_interval", "1m")))
        assert used, query
        for name, labels in used:
            assert labels <= real[name], query

    families = {re.sub("_(bucket|sum|count)$", "", name) for name in real}
    assert set(re.findall(r"`(aftermath_\w+)`", (ROOT / "docs/operations.md").read_text())) == families
    assert all(any(family in query for query in queries) for family in families)
