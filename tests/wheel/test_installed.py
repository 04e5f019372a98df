"""The wheels, installed as a user would."""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from environments import DEPS, ENGINE_CALL, NMS, Environment, built

# The oldest comes with the oldest C++ runtime.
PYTHONS = {"oldest": DEPS / "oldest/bin/python", "newest": DEPS / "wheel/bin/python"}

NEIGHBOURS = {
    "torch": "import torch; assert torch.ones(3).sum() == 3",
    "onnxruntime": "import onnxruntime; assert 'CPUExecutionProvider' in onnxruntime.get_available_providers()",
    "opencv": "import cv2; assert len(cv2.dnn.NMSBoxes([[0, 0, 9, 9]], [0.5], 0.1, 0.5)) == 1",
    "grpcio": "import grpc; grpc.server(None).stop(0)",
}

# The error is thrown in the kernels' library, and caught in nanobind's.
REFUSED_CALL = """
try:
    aftermath.Engine().nms([[0, 0, 9, 9]], [0.5, 0.9], iou_threshold=0.5)
except aftermath.InvalidArgumentError as error:
    print(error)
"""


@pytest.fixture(scope="module", params=PYTHONS)
def installed(request, tmp_path_factory):
    environment = Environment(tmp_path_factory.mktemp(request.param), PYTHONS[request.param])
    environment.pip("install", built("aftermath_engine"))
    return environment


@pytest.fixture(scope="module")
def beside_the_tests_packages(tmp_path_factory):
    environment = Environment(tmp_path_factory.mktemp("beside"), sys.executable, "--without-pip")
    site = Path(environment.python("import site; print(site.getsitepackages()[0])").strip())
    environment.run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, built("aftermath_engine"))
    (site / "tests.pth").write_text(str(Path(pytest.__file__).parents[1]))
    return environment


@pytest.fixture
def server(installed):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # A socket's path must be short.
        address = f"unix:{folder}/socket"
        with subprocess.Popen(["aftermath-server", "--listen", address], **installed.options) as process:
            try:
                installed.run("aftermath", "health", "--wait", "--timeout", "60", "--server", address)
                yield process, address
            finally:
                process.kill()


def mapped_files(maps):
    return {Path(line.split(maxsplit=5)[5]) for line in maps.splitlines() if ".so" in line}


def test_the_engine_answers_and_refuses(installed):
    assert installed.python(ENGINE_CALL + REFUSED_CALL).startswith("scores: ")


def test_the_engine_shares_pythons_runtime_and_loads_nothing_from_the_build(installed):
    files = mapped_files(installed.python(f"{ENGINE_CALL}; print(open('/proc/self/maps').read())"))
    (runtime,) = (file for file in files if file.name.startswith("libstdc++"))
    assert runtime.is_relative_to(installed.python("import sys; print(sys.base_prefix)").strip())
    assert not [file for file in files if file.is_relative_to(DEPS / "build") or "grpc" in file.name]


def test_the_client_and_the_command_call_the_server(installed, server):
    _, address = server
    assert installed.python(f"import aftermath; print(aftermath.Client({address!r}).{NMS})") == "[1]\n"
    flags = ["--boxes", "[[0,0,9,9]]", "--scores", "[0.625]", "--iou-threshold", "0.5"]
    assert "0.625" in installed.run("aftermath", "nms", "--server", address, *flags)


def test_the_server_takes_only_glibc_and_the_driver_from_the_machine(installed, server):
    process, _ = server
    files = mapped_files(Path(f"/proc/{process.pid}/maps").read_text())
    machines = ("ld-", "libc.", "libc-", "libcuda", "libdl", "libm.", "libm-", "libnvidia", "libpthread", "librt")
    assert not [
        file for file in files if not file.is_relative_to(installed.folder) and not file.name.startswith(machines)
    ]
    assert sum(file.name.startswith("libstdc++") for file in files) == 1


def test_signals_and_exit_codes_are_the_programs_own(installed, server):
    process, _ = server
    assert Path(f"/proc/{process.pid}/exe").resolve() == installed.package("aftermath_engine") / "bin/aftermath-server"
    process.send_signal(signal.SIGTERM)
    assert process.wait(60) == 0
    for name in ("aftermath", "aftermath-server"):
        direct = installed.failure(installed.package("aftermath_engine") / "bin" / name, "--no-such-flag")
        assert installed.failure(name, "--no-such-flag").returncode == direct.returncode


def test_a_closed_pipe_ends_the_command_quietly(installed):
    reading, writing = os.pipe()
    os.close(reading)
    result = subprocess.run(["aftermath", "--help"], check=False, stdout=writing, **installed.options)
    os.close(writing)
    assert result.returncode == -signal.SIGPIPE


def test_both_wheels_install_together_unless_their_versions_differ(tmp_path):
    environment = Environment(tmp_path, PYTHONS["newest"])
    environment.pip("install", built("aftermath_engine"), built("aftermath_client"))
    environment.python(ENGINE_CALL)
    with (environment.package("aftermath") / "__init__.py").open("a") as source:
        source.write('__version__ = "99.0"\n')
    error = environment.failure("python", "-c", ENGINE_CALL).stderr.splitlines()[-1]
    assert error.startswith("ImportError: the aftermath package is version 99.0, and its engine is version ")


@pytest.mark.parametrize("ours_first", [True, False])
@pytest.mark.parametrize("neighbour", NEIGHBOURS)
def test_it_works_beside(beside_the_tests_packages, neighbour, ours_first):
    steps = [ENGINE_CALL, NEIGHBOURS[neighbour]]
    from_the_wheel = "import sys; assert aftermath.__file__.startswith(sys.prefix)"
    program = "\n".join([*(steps if ours_first else steps[::-1]), *steps, from_the_wheel, REFUSED_CALL])
    assert beside_the_tests_packages.python(program).startswith("scores: ")
