import base64
import secrets
import tempfile
from pathlib import Path

import pytest
import trustme

from aftermath import Tls
from cluster import Cluster, control_plane
from kubelet import Kubelet
from name_server import SERVICE_NAME


def pytest_addoption(parser):
    parser.addoption("--real-time", action="store_true", help="roll out with the chart's own delays, in minutes")


@pytest.fixture(scope="session")
def whole_cluster(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture
def cluster(whole_cluster):
    """In a namespace of its own, which admits only pods that meet the strictest Pod Security Standard."""
    name = f"test-{secrets.token_hex(4)}"
    labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
    whole_cluster.create("v1", "Namespace", name, metadata={"name": name, "labels": labels})
    return Cluster(whole_cluster.folder, whole_cluster.url, whole_cluster.token, name)


@pytest.fixture
def kubelet(cluster):
    """Not under tmp_path, which can be too long for a socket."""
    with tempfile.TemporaryDirectory() as folder, Kubelet(cluster, Path(folder)) as kubelet:
        yield kubelet


@pytest.fixture
def tls(cluster, tmp_path):
    """Makes the Secret "tls" as cert-manager would, and gives a client's side of it."""
    authority = trustme.CA()
    server, client = authority.issue_cert(SERVICE_NAME), authority.issue_cert("client.test")
    files = {"tls.crt": server.cert_chain_pems[0], "tls.key": server.private_key_pem, "ca.crt": authority.cert_pem}
    data = {name: base64.b64encode(pem.bytes()).decode() for name, pem in files.items()}
    cluster.create("v1", "Secret", "tls", type="kubernetes.io/tls", data=data)
    paths = {name: str(tmp_path / name) for name in ("ca", "cert", "key")}
    for name, pem in {
        "ca": authority.cert_pem,
        "cert": client.cert_chain_pems[0],
        "key": client.private_key_pem,
    }.items():
        pem.write_to_path(paths[name])
    return Tls(**paths)
