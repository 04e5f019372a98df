"""pip builds each package from the sources."""

import shutil
import subprocess

import pytest

from environments import DEPS, ENGINE_CALL, ROOT, Environment
from installing import git_url, run


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkout")
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    return folder


@pytest.fixture(scope="module")
def url(checkout):
    return git_url(checkout)


@pytest.fixture
def environment(tmp_path):
    return Environment(tmp_path, DEPS / "wheel/bin/python")


def machine_without(*packages):
    """pip's variables on a machine that has no CUDA toolkit, and every library but these."""
    hidden = " ".join(f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("CUDAToolkit", *packages))
    return {"CMAKE_ARGS": hidden, "CMAKE_PREFIX_PATH": str(DEPS / "build")}


def test_the_client_needs_no_compiler(environment, checkout):
    environment.pip("install", checkout / "client/python", **environment.options["env"])
    environment.python("from aftermath import Client")
    assert "needs the aftermath-engine wheel" in environment.failure("python", "-c", ENGINE_CALL).stderr


def test_a_machine_without_grpc_or_cuda_gets_the_engine_for_the_cpu(environment, url):
    environment.pip("install", url, **machine_without("gRPC"))
    environment.python(ENGINE_CALL)
    (line,) = environment.failure("aftermath-server").stderr.splitlines()
    assert line.startswith("aftermath-server was not built, for lack of gRPC (on Debian or Ubuntu: apt install ")


@pytest.mark.parametrize(
    ("variables", "lacking"),
    [
        (
            machine_without("hwy", "nlohmann_json", "gRPC"),
            "hwy, nlohmann_json (on Debian or Ubuntu: apt install libhwy-dev nlohmann-json3-dev)",
        ),
        ({"CXX": "no-such-compiler"}, "g++ 12 or later (on Debian or Ubuntu: apt install g++)"),
    ],
)
def test_what_is_lacking_is_said_in_one_line(environment, url, capfd, variables, lacking):
    with pytest.raises(subprocess.CalledProcessError):
        environment.pip("install", url, **variables)
    assert f"Aftermath cannot be built without {lacking}" in map(str.strip, capfd.readouterr().err.splitlines())
