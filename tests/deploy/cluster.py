"""Kubernetes' own control plane on loopback: etcd, the API server, the controllers and the scheduler."""

import contextlib
import json
import os
import secrets
import subprocess

import trustme
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from processes import answers, free_ports, http, running, wait_until
from servers import ROOT

CHART = ROOT / "deploy/helm/aftermath"
CONTROLLERS = "deployment,replicaset,serviceaccount,disruption,resource-claim-controller"


class CommandError(Exception):
    pass


class Cluster:
    def __init__(self, folder, url, token, namespace="default"):
        self.folder, self.url, self.token, self.namespace = folder, url, token, namespace
        self.access = {"verify": str(folder / "ca.crt"), "headers": {"Authorization": f"Bearer {token}"}}

    def run(self, program, *arguments, given=None):
        """Runs kubectl or helm, with none of the user's settings: those could name a real cluster."""
        environment = {"PATH": os.environ["PATH"], "HOME": self.folder, "KUBECONFIG": self.folder / "kubeconfig"}
        command = [program, "--namespace", self.namespace, *arguments]
        done = subprocess.run(
            command, env=environment, input=json.dumps(given), capture_output=True, text=True, check=False
        )
        if done.returncode:
            raise CommandError(done.stderr)
        return done.stdout

    def kubectl(self, *arguments, given=None):
        return self.run("kubectl", "--warnings-as-errors", *arguments, given=given)

    def get(self, *what):
        return json.loads(self.kubectl("get", *what, "--output=json"))

    def create(self, api_version, kind, name, **fields):
        manifest = {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}
        self.kubectl("create", "--filename=-", given=manifest)

    def install(self, **values):
        values = {"image": {"repository": "aftermath"}, **values}
        self.run("helm", "upgrade", "--install", "aftermath", CHART, "--values=-", given=values)

    def evict(self, pod):
        """As draining its node does."""
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        path = f"/api/v1/namespaces/{self.namespace}/pods/{pod}/eviction"
        self.kubectl("create", "--raw", path, "--filename=-", given=eviction)

    def request(self, method, path, body=None, group="api/v1"):
        """For loops, where kubectl would take too long to start."""
        url = f"{self.url}/{group}/namespaces/{self.namespace}/{path}"
        headers = self.access["headers"] | ({"Content-Type": "application/merge-patch+json"} if body else {})
        reply = http.request(method, url, json=body, verify=self.access["verify"], headers=headers, timeout=60)
        assert reply.ok, reply.text
        return reply.json()

    def pods(self):
        return self.request("GET", "pods")["items"]


def write_credentials(folder, url, token):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.crt")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    (folder / "accounts.key").write_bytes(
        ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        )
    )
    (folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")
    kubeconfig = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": {"server": url, "certificate-authority": "ca.crt"}}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (folder / "kubeconfig").write_text(json.dumps(kubeconfig))


@contextlib.contextmanager
def control_plane(folder):
    api_port, *etcd_ports = free_ports(3)
    etcd, peers = (f"http://127.0.0.1:{port}" for port in etcd_ports)
    cluster = Cluster(folder, f"https://127.0.0.1:{api_port}", secrets.token_hex())
    write_credentials(folder, cluster.url, cluster.token)

    with contextlib.ExitStack() as stack:

        def start(program, *flags):
            environment = {"PATH": os.environ["PATH"]}
            return stack.enter_context(running([program, *flags], folder / "log", cwd=folder, env=environment))

        start(
            "etcd",
            "--unsafe-no-fsync",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
        )
        server = start(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",  # It refuses to advertise loopback.
            f"--secure-port={api_port}",
            "--tls-cert-file=server.pem",
            "--tls-private-key-file=server.pem",
            "--token-auth-file=tokens",
            "--authorization-mode=RBAC",
            "--service-account-issuer=test",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            "--disable-admission-plugins=TaintNodesByCondition",  # No kubelet reports the node ready.
        )

        def ready():
            assert server.poll() is None, (folder / "log").read_text()
            return answers(f"{cluster.url}/readyz", **cluster.access)

        wait_until(ready)
        common = ["--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0"]
        start("kube-scheduler", *common)
        start("kube-controller-manager", *common, f"--controllers={CONTROLLERS}", "--flex-volume-plugin-dir=plugins")
        cluster.kubectl("create", "--filename", ROOT / "tests/deploy/cluster.yaml")
        wait_until(lambda: answers(f"{cluster.url}/apis/monitoring.coreos.com/v1", **cluster.access))
        yield cluster
