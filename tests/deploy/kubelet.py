"""Stands in for a node. It runs a namespace's pods as local processes, each pod on a loopback address of its own."""

import base64
import contextlib
import datetime
import itertools
import os
import random

from prometheus_client.parser import text_string_to_metric_families

from processes import answers, http, running, wait_until
from servers import BIN


class Pod:
    def __init__(self, cluster, manifest, address, folder):
        self.name, self.labels = manifest["metadata"]["name"], manifest["metadata"]["labels"]
        self.address, self.folder = address, folder
        self.containers = [*manifest["spec"].get("initContainers", []), *manifest["spec"]["containers"]]
        self.processes = []
        self.ready = False
        self._stopping = None
        for volume in manifest["spec"].get("volumes", []):
            (folder / volume["name"]).mkdir()
            for name, content in files_of(cluster, volume):
                (folder / volume["name"] / name).write_bytes(content)

    def url(self, container, port, path):
        (number,) = (each["containerPort"] for each in container["ports"] if each["name"] == port)
        return f"http://{self.address}:{number}{path}"

    def passes(self, container, probe):
        request = container.get(probe, {}).get("httpGet")
        return not request or answers(self.url(container, request["port"], request["path"]))

    def start_next(self, stack):
        """Starts a container once the one before it has passed its startup probe. True when the pod is ready."""
        started = len(self.processes)
        if started and not self.passes(self.containers[started - 1], "startupProbe"):
            return False
        if started == len(self.containers):
            return all(
                self.passes(each, probe) for each in self.containers for probe in ("readinessProbe", "livenessProbe")
            )
        container = self.containers[started]

        def localise(text):
            for mount in container.get("volumeMounts", []):
                text = text.replace(mount["mountPath"], str(self.folder / mount["name"]))
            return text.replace("0.0.0.0", self.address)

        environment = {"PATH": f"{BIN}:{os.environ['PATH']}"}
        for variable in container.get("env", []):
            # The only reference that the manifests use is to the CPU request.
            environment[variable["name"]] = localise(variable.get("value") or container["resources"]["requests"]["cpu"])
        command = [*container.get("command", ["aftermath-server"]), *map(localise, container.get("args", []))]
        self.processes.append(stack.enter_context(running(command, self.folder / "log", env=environment)))
        return False

    def stop_next(self):
        """Stops the containers from last to first. True when all have ended."""
        alive = [process for process in self.processes if process.poll() is None]
        if alive and alive[-1] is not self._stopping:
            self._stopping = alive[-1]
            self._stopping.terminate()
        return not alive

    def log(self):
        return (self.folder / "log").read_text()

    def requests(self, operator):
        text = http.get(self.url(self.containers[0], "http", "/metrics"), timeout=60).text
        return sum(
            int(sample.value)
            for family in text_string_to_metric_families(text)
            for sample in family.samples
            if sample.name == "aftermath_requests_total" and sample.labels["operator"] == operator
        )


def files_of(cluster, volume):
    if "configMap" in volume:
        for name, text in cluster.request("GET", f"configmaps/{volume['configMap']['name']}")["data"].items():
            yield name, text.encode()
    for source in volume.get("projected", {}).get("sources", []):
        data = cluster.request("GET", f"secrets/{source['secret']['name']}")["data"]
        for item in source["secret"]["items"]:
            yield item["path"], base64.b64decode(data[item["key"]])


class Kubelet(contextlib.ExitStack):
    """It works only while a test waits in `run_until`."""

    def __init__(self, cluster, folder):
        super().__init__()
        self._cluster, self._folder = cluster, folder
        self._network, self._hosts = f"127.{random.randint(1, 254)}.{random.randint(1, 254)}", itertools.count(1)
        self.pods = {}
        self.ended = []

    def ready(self):
        return [pod for pod in list(self.pods.values()) if pod.ready]

    def run_until(self, condition):
        def step():
            for manifest in self._cluster.pods():
                if manifest["spec"].get("nodeName"):
                    self._reconcile(manifest)
            return condition()

        return wait_until(step)

    def run_until_rolled_out(self, deployment):
        def rolled_out():
            state = self._cluster.request("GET", f"deployments/{deployment}", group="apis/apps/v1")
            status = state["status"]
            counts = {status.get(name, 0) for name in ("replicas", "updatedReplicas", "availableReplicas")}
            current = status.get("observedGeneration") == state["metadata"]["generation"]
            return current and counts == {state["spec"]["replicas"]} == {len(self.pods)}

        self.run_until(rolled_out)
        return self.ready()

    def _reconcile(self, manifest):
        name = manifest["metadata"]["name"]
        if name not in self.pods:
            (self._folder / name).mkdir()
            self.pods[name] = Pod(self._cluster, manifest, f"{self._network}.{next(self._hosts)}", self._folder / name)
        pod = self.pods[name]
        if "deletionTimestamp" in manifest["metadata"]:
            pod.ready = False
            if pod.stop_next():
                self._cluster.request("DELETE", f"pods/{name}?gracePeriodSeconds=0")
                self.ended.append(self.pods.pop(name))
            return
        assert all(process.poll() is None for process in pod.processes), pod.log()
        if not pod.ready and pod.start_next(self):
            pod.ready = True
            now = datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds")
            status = {
                "phase": "Running",
                "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": now}],
            }
            self._cluster.request("PATCH", f"pods/{name}/status", {"status": status})
