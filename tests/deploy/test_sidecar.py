import pytest

from aftermath import Client
from servers import ROOT


@pytest.mark.parametrize("variant", ["cpu", "gpu"])
def test_the_model_calls_its_sidecar_and_both_stop_cleanly(cluster, kubelet, variant):
    cluster.kubectl("apply", "--kustomize", ROOT / "deploy/sidecar" / variant)
    (pod,) = kubelet.run_until_rolled_out("model")
    kubelet.run_until(lambda: "0.9000" in pod.log())

    with Client(f"unix:{pod.folder}/socket/socket", shared_memory=True) as client:
        features = client.empty((1, 1, 1, 1))
        features[:] = 7
        assert client.roi_pool(features, [[0, 0, 0, 0, 0]], pooled_height=1, pooled_width=1).item() == 7

    if variant == "gpu":
        check_that_one_gpu_is_shared(cluster)

    cluster.kubectl("scale", "deployment/model", "--replicas=0")
    kubelet.run_until(lambda: kubelet.ended)
    assert [process.returncode for process in pod.processes] == [0, 0]


def check_that_one_gpu_is_shared(cluster):
    (pod,) = cluster.pods()
    (claim,) = cluster.get("resourceclaims")["items"]
    assert [result["device"] for result in claim["status"]["allocation"]["devices"]["results"]] == ["gpu-0"]
    assert [user["name"] for user in claim["status"]["reservedFor"]] == [pod["metadata"]["name"]]

    (sidecar,), (model,) = pod["spec"]["initContainers"], pod["spec"]["containers"]
    assert sidecar["restartPolicy"] == "Always"
    assert sidecar["resources"]["claims"] == model["resources"]["claims"] == [{"name": "gpu"}]
    assert sidecar["volumeMounts"] == model["volumeMounts"]
    assert pod["spec"]["shareProcessNamespace"]
