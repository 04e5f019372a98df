"""The package installs outside the checkout and runs against a server."""

import shutil
import sys

import pytest

from installing import git_url, run
from servers import ROOT

PROGRAM = """
import importlib.resources, sys, aftermath
assert aftermath.__file__.startswith(sys.argv[2])
assert importlib.resources.files(aftermath).joinpath("py.typed").is_file()
(found,) = aftermath.Client(sys.argv[1]).nms([[0, 0, 9, 9], [0, 0, 9, 8]], [0.5, 0.9], iou_threshold=0.5)
print(found.indices.tolist())
"""


def from_wheel(checkout):
    """`build` makes the wheel from a source distribution, so this tries both."""
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", checkout / "dist", checkout / "client/python")
    (wheel,) = checkout.glob("dist/*.whl")
    return wheel


def from_git(checkout):
    return f"{git_url(checkout)}#subdirectory=client/python"


@pytest.mark.parametrize("source", [from_wheel, from_git])
def test_the_installed_package_calls_a_server(cpu_client, tmp_path, source):
    checkout, site = tmp_path / "checkout", tmp_path / "site"
    for folder in ("proto", "client/python"):
        shutil.copytree(ROOT / folder, checkout / folder, ignore=shutil.ignore_patterns("*.binpb", "__pycache__"))
    offline = ["--no-index", "--no-deps", "--no-build-isolation"]
    run(sys.executable, "-m", "pip", "install", *offline, "--target", site, source(checkout))
    shutil.rmtree(checkout)
    assert run(sys.executable, "-c", PROGRAM, cpu_client.address, site, cwd=site) == "[1]\n"
