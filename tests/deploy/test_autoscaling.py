"""The adapter's rule, evaluated by Prometheus on the metrics of a busy pod and an idle one."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import yaml

from aftermath import Client
from processes import answers, free_ports, http, running, wait_until
from servers import ROOT

(RULE,) = yaml.safe_load((ROOT / "deploy/helm/prometheus-adapter.yaml").read_text())["rules"]["custom"]


def scrape_config(pods):
    """With the labels that the operator gives a ServiceMonitor's targets."""
    targets = [{"targets": [f"{pod.address}:9464"], "labels": {"namespace": "ours", "pod": pod.name}} for pod in pods]
    return {"global": {"scrape_interval": "1s"}, "scrape_configs": [{"job_name": "pods", "static_configs": targets}]}


def make_calls_wait(pod):
    features = np.ones((1, 16, 64, 64), np.float32)
    rois = [[0, 0, 0, 63, 63]] * 16
    with Client(f"{pod.address}:50051") as client, ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: client.roi_align(features, rois, pooled_height=7, pooled_width=7), range(32)))


def test_the_autoscalers_metric_rises_on_a_busy_pod_and_is_zero_on_an_idle_one(cluster, kubelet, tmp_path):
    values = {"gpu": {"enabled": False}, "rollout": {"minReadySeconds": 0}, "flags": {"slots": 1}}
    cluster.install(**values, allowPlaintext=True, autoscaling={"enabled": True})
    assert cluster.get("hpa/aftermath")["spec"]["metrics"][0]["pods"]["metric"]["name"] == RULE["name"]["as"]
    cluster.kubectl("scale", "deployment/aftermath", "--replicas=2")
    busy, idle = kubelet.run_until_rolled_out("aftermath")

    (tmp_path / "prometheus.yml").write_text(json.dumps(scrape_config([busy, idle])))
    (port,) = free_ports(1)
    url = f"http://127.0.0.1:{port}"

    def by_pod(query):
        query = query.replace("<<.GroupBy>>", "pod").replace("<<.LabelMatchers>>", 'namespace="ours"')
        series = http.get(f"{url}/api/v1/query", params={"query": query}, timeout=60).json()["data"]["result"]
        return {each["metric"]["pod"]: float(each["value"][1]) for each in series}

    def waiting_shows():
        make_calls_wait(busy)
        waits = by_pod(RULE["metricsQuery"])
        return len(waits) == 2 and waits[busy.name] > 0

    with running(["prometheus", f"--web.listen-address=127.0.0.1:{port}"], tmp_path / "log", cwd=tmp_path):
        wait_until(lambda: answers(f"{url}/-/ready"))
        wait_until(lambda: len(by_pod(RULE["seriesQuery"])) == 2)
        wait_until(waiting_shows)
        assert by_pod(RULE["metricsQuery"])[idle.name] == 0
