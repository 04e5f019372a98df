import dataclasses
import json

import pytest

from aftermath import Client, UnavailableError
from cluster import CommandError
from name_server import SERVICE_NAME
from processes import wait_until
from servers import ROOT

ONE_CPU_POD = {"gpu": {"enabled": False}, "replicas": 1, "rollout": {"minReadySeconds": 0}}


def scheduled_pods(cluster, count):
    def scheduled():
        pods = [pod for pod in cluster.pods() if pod["spec"].get("nodeName")]
        return pods if len(pods) == count else None

    return wait_until(scheduled)


def selects(selector, manifest):
    return selector.items() <= manifest["metadata"]["labels"].items()


def test_every_object_is_accepted_and_finds_the_pods(cluster):
    cluster.install(
        image={"repository": "aftermath", "pullSecrets": ["registry"]},
        tls={"secretName": "tls"},
        autoscaling={"enabled": True, "queueMilliseconds": 0.5},
        serviceMonitor={"enabled": True, "labels": {"release": "prometheus"}},
        podLabels={"team": "vision"},
        podAnnotations={"note": "a: b"},
        tolerations=[{"key": "spot", "operator": "Exists"}],
    )
    (pod,) = scheduled_pods(cluster, 1)  # It is for the autoscaler to add more.
    service, budget, policy, monitor, autoscaler = cluster.get("svc,pdb,netpol,servicemonitor,hpa")["items"]
    (container,) = pod["spec"]["containers"]

    assert container["resources"]["limits"] == {"memory": "4Gi", "nvidia.com/gpu": "1"}
    assert "--device=cuda" in container["args"]
    assert container["securityContext"]["readOnlyRootFilesystem"]
    assert pod["spec"]["terminationGracePeriodSeconds"] == 60
    assert selects({"team": "vision"}, pod)

    assert service["spec"]["clusterIP"] == "None"
    assert selects(service["spec"]["selector"], pod)
    assert selects(budget["spec"]["selector"]["matchLabels"], pod)
    assert selects(policy["spec"]["podSelector"]["matchLabels"], pod)
    assert selects(monitor["spec"]["selector"]["matchLabels"], service)
    assert selects({"release": "prometheus"}, monitor)

    ports = [port["name"] for port in container["ports"]]
    assert [port["targetPort"] for port in service["spec"]["ports"]] == ports
    assert [rule["ports"][0]["port"] for rule in policy["spec"]["ingress"]] == ports
    assert [endpoint["port"] for endpoint in monitor["spec"]["endpoints"]] == ["http"]
    assert autoscaler["spec"]["scaleTargetRef"]["name"] == "aftermath"
    assert autoscaler["spec"]["metrics"][0]["pods"]["target"]["averageValue"] == "500m"


def test_an_empty_list_of_peers_admits_nobody(cluster):
    cluster.install(allowPlaintext=True, replicas=0, networkPolicy={"clients": [], "scrapers": []})
    assert cluster.get("netpol/aftermath")["spec"].keys() == {"podSelector", "policyTypes"}


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({}, "set one of tls.secretName and allowPlaintext"),
        ({"allowPlaintext": True, "tls": {"secretName": "tls"}}, "set one of tls.secretName and allowPlaintext"),
        ({"allowPlaintext": True, "tls": {"clientCaSecretName": "tls"}}, "needs tls.secretName"),
        ({"allowPlaintext": True, "image": {}}, "set image.repository"),
        ({"tls": {"secretName": "tls", "clientCA": "tls"}}, "clientCA"),
        ({"allowPlaintext": True, "flags": {"--slots": 2}}, "--slots"),
    ],
)
def test_unsafe_or_misspelt_values_are_refused(cluster, values, message):
    with pytest.raises(CommandError, match=message):
        cluster.install(**values)


def test_flags_and_presets_reach_the_server(cluster, kubelet):
    presets = json.loads((ROOT / "examples/presets.json").read_text())
    presets["strict"] = {"nms": {"iou_threshold": 0.1, "max_detections": 1_000_000}}
    flags = {"max-iou-tests": 5_000_000_000, "slot-bytes": "8MiB"}
    cluster.install(**ONE_CPU_POD, allowPlaintext=True, flags=flags, presets=presets)
    (pod,) = kubelet.run_until_rolled_out("aftermath")

    with Client(f"{pod.address}:50051") as client:
        limits = client.info().limits
        (kept,) = client.nms([[0, 0, 9, 9], [0, 0, 9, 3]], [0.5, 0.9], preset="strict")
    assert (limits["max-iou-tests"], limits["slot-bytes"], limits["threads"]) == (5_000_000_000, 8 << 20, 2)
    assert kept.indices.tolist() == [1]


def test_with_a_client_authority_a_caller_needs_a_certificate(cluster, kubelet, tls):
    cluster.install(**ONE_CPU_POD, tls={"secretName": "tls", "clientCaSecretName": "tls"})
    (pod,) = kubelet.run_until_rolled_out("aftermath")
    tls = dataclasses.replace(tls, server_name=SERVICE_NAME)

    with Client(f"{pod.address}:50051", tls=tls) as client:
        assert client.info().device == "cpu"
    anonymous = dataclasses.replace(tls, cert=None, key=None)
    with Client(f"{pod.address}:50051", tls=anonymous) as client, pytest.raises(UnavailableError):
        client.info()


def test_the_disruption_budget_lets_one_pod_go_at_a_time(cluster, kubelet):
    cluster.install(**ONE_CPU_POD | {"replicas": 2}, allowPlaintext=True)
    first, second = kubelet.run_until_rolled_out("aftermath")
    wait_until(lambda: cluster.get("pdb/aftermath")["status"]["disruptionsAllowed"])

    cluster.evict(first.name)
    with pytest.raises(CommandError, match="disruption budget"):
        cluster.evict(second.name)
