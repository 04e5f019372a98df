"""What the engine's wheel holds."""

import os
import re
import zipfile
from importlib.metadata import PathDistribution

import pytest

from environments import DEPS, built
from installing import run


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unpacked")
    with zipfile.ZipFile(built("aftermath_engine")) as wheel:
        wheel.extractall(folder)
    return folder


def distribution(name):
    (folder,) = (path for path in zipfile.Path(built(name)).iterdir() if path.name.endswith(".dist-info"))
    return PathDistribution(folder)


def exports(library):
    flags = ["--dynamic", "--defined-only", "--extern-only", "--demangle", "--format=just-symbols"]
    return run("nm", *flags, library).splitlines()


def test_one_small_wheel_serves_every_python_on_an_old_glibc():
    wheel = built("aftermath_engine")
    assert wheel.name.endswith("-cp310-abi3-manylinux_2_28_x86_64.whl")
    assert wheel.stat().st_size < 100e6


def test_it_holds_the_whole_client_and_needs_what_that_needs(unpacked):
    with zipfile.ZipFile(built("aftermath_client")) as client:
        files = {name: client.read(name) for name in client.namelist() if name.startswith("aftermath/")}
    assert "aftermath/schema.binpb" in files
    assert {name: (unpacked / name).read_bytes() for name in files} == files

    def needs(name):
        return {line.replace("'", '"') for line in distribution(name).requires}

    assert needs("aftermath_engine") == needs("aftermath_client") | {"nanobind-backend>=1.0"}


def test_the_kernels_are_shipped_once_with_machine_code_for_each_gpu(unpacked):
    binaries = [*unpacked.rglob("*.so*"), *unpacked.glob("aftermath_engine/bin/*")]
    (kernels,) = (file for file in binaries if ".nv_fatbin" in run("readelf", "--sections", "--wide", file))
    asked = os.environ.get("WHEEL_ARCHS", "release").replace("release", "75 80 86 89 90 100 120")
    listed = run(DEPS / "wheel/bin/cuobjdump", "--list-elf", kernels)
    assert set(re.findall(r"sm_(\d+)", listed)) == set(re.findall(r"\d+", asked))


def test_neither_cudas_runtime_nor_the_c_plus_plus_one_is_exported(unpacked):
    package = unpacked / "aftermath_engine"
    assert [name for name in exports(package / "_core.abi3.so") if "nanobind::" not in name] == ["PyInit__core"]
    assert [name for name in exports(package / "libaftermath_kernels.so") if "aftermath" not in name.lower()] == []


@pytest.mark.parametrize(
    "package", ["cuda-cudart-static", "fmt", "libexif", "libgrpc", "libhwy", "libstdcxx", "nanobind", "openssl"]
)
def test_it_carries_the_licence_of(unpacked, package):
    assert any(path.is_file() for path in unpacked.glob(f"*.dist-info/licenses/bundled/{package}*/**/*"))
