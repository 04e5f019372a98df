"""The chart's pods are restarted, evicted, scaled and killed under calls from both clients, over mutual TLS."""

import signal

from callers import OPERATORS, steady_calls
from name_server import name_server

CALLS_PER_POD = 200
EVENNESS = 0.9
DNS_CACHE_SECONDS = 30
# The same order of events as with the chart's defaults, only sooner.
QUICK_DNS_CACHE_SECONDS = 1
QUICK = {"rollout": {"minReadySeconds": 0}, "flags": {"max-connection-age-ms": 2000, "drain-delay-ms": 5000}}


def wait_for_even_spread(kubelet, step):
    pods = kubelet.run_until_rolled_out("aftermath")

    def counts():
        return {language: [pod.requests(operator) for pod in pods] for language, operator in OPERATORS.items()}

    kubelet.run_until(lambda: all(min(each) > CALLS_PER_POD for each in counts().values()))
    before = counts()

    def once_even():
        """A pod misses some turns whenever its connection is renewed, so a short count may be uneven."""
        added = {
            language: [now - then for now, then in zip(each, before[language], strict=True)]
            for language, each in counts().items()
        }
        even = all(min(each) >= max(CALLS_PER_POD, EVENNESS * max(each)) for each in added.values())
        return added if even else None

    for language, each in kubelet.run_until(once_even).items():
        print(f"{step}: {language} calls by pod: {each}")


def evict_every_pod(cluster, kubelet):
    """As fast as the disruption budget allows."""

    def allowed():
        budget = cluster.request("GET", "poddisruptionbudgets/aftermath", group="apis/policy/v1")["status"]
        return budget["disruptionsAllowed"] and not budget.get("disruptedPods") and len(kubelet.ready()) == 2

    for pod in kubelet.ready():
        kubelet.run_until(allowed)
        cluster.evict(pod.name)


def test_calls_spread_over_the_pods_and_none_is_lost(cluster, kubelet, tls, request):
    real_time = request.config.getoption("--real-time")
    secrets = {"secretName": "tls", "clientCaSecretName": "tls"}
    cluster.install(gpu={"enabled": False}, tls=secrets, **({} if real_time else QUICK))
    service = cluster.get("service/aftermath")["spec"]
    (port,) = (each["port"] for each in service["ports"] if each["name"] == "grpc")

    def addresses():
        return [pod.address for pod in kubelet.ready() if service["selector"].items() <= pod.labels.items()]

    kubelet.run_until_rolled_out("aftermath")
    with (
        name_server(addresses, DNS_CACHE_SECONDS if real_time else QUICK_DNS_CACHE_SECONDS) as name,
        steady_calls(f"{name}:{port}", tls) as outcomes,
    ):
        wait_for_even_spread(kubelet, "At first")

        cluster.kubectl("rollout", "restart", "deployment/aftermath")
        wait_for_even_spread(kubelet, "Restarted")

        evict_every_pod(cluster, kubelet)
        wait_for_even_spread(kubelet, "Evicted")

        cluster.kubectl("scale", "deployment/aftermath", "--replicas=3")
        wait_for_even_spread(kubelet, "Scaled up")

        victim = kubelet.ready()[0]
        victim.processes[0].kill()
        cluster.kubectl("delete", "pod", victim.name, "--wait=false")
        kubelet.run_until(lambda: victim in kubelet.ended and len(kubelet.ready()) == 3)
        wait_for_even_spread(kubelet, "One killed")

    print(outcomes)
    assert {language: outcome["failures"] for language, outcome in outcomes.items()} == {"C++": [], "Python": []}
    assert [pod.processes[0].returncode for pod in kubelet.ended] == [0, 0, 0, 0, -signal.SIGKILL]
