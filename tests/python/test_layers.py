"""Includes point one way: each folder may include only itself and the folders listed for it here."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

FOUNDATION = ["kernels/core", "kernels/primitives"]
# The parts of proto/wire that know no protobuf.
PLAIN_WIRE = [f"proto/wire/{name}.h" for name in ("address", "arrival_poller", "tls", "unix_socket")]
BASE = ["kernels/core", "kernels/runtime", *PLAIN_WIRE, "server/base"]
PIPELINE = [*BASE, "server/monitoring", "server/pipeline"]
CALLS = [*PIPELINE, "server/frontends/call.h", "server/frontends/frontend.h", "server/frontends/operator_calls.h"]
CODEC = [*CALLS, "proto/wire", "server/frontends/codec"]

# A file belongs to the deepest of these that holds it, and may not include from a deeper one unless that is listed.
MAY_INCLUDE = {
    "kernels/core": [],
    "kernels/primitives": ["kernels/core"],
    "kernels/runtime": FOUNDATION,
    "kernels/detection": FOUNDATION,
    "kernels/segmentation": FOUNDATION,
    "kernels/roi": FOUNDATION,
    "proto/wire": [],
    "server/base": BASE,
    "server/monitoring": BASE,
    "server/pipeline": PIPELINE,
    "server/frontends": CALLS,
    "server/frontends/codec": CODEC,
    "server/frontends/typed": CODEC,
    "server/frontends/open_inference": CODEC,
    "server/frontends/grpc": CODEC,
    "server/frontends/direct": CODEC,
    "server": [*CODEC, *(f"server/frontends/{name}" for name in ("typed", "open_inference", "grpc", "direct"))],
}
# Outside libraries and generated messages, with the only folders that may include them.
CONFINED = {
    r"<grpc(pp)?/": ["proto/wire", "server/frontends/grpc"],
    r'<google/protobuf/|".*\.pb\.h"': ["proto/wire", "server/frontends"],
}


def layer_of(path):
    return max((layer for layer in MAY_INCLUDE if Path(path).is_relative_to(layer)), key=len, default=None)


def includes(top):
    for file in sorted((ROOT / top).rglob("*")):
        if file.suffix in {".h", ".cc", ".cuh", ".cu"}:
            for target in re.findall(r'^#\s*include ([<"].+?[>"])', file.read_text(), re.MULTILINE):
                yield file.relative_to(ROOT), target


def is_allowed(file, target):
    own, path = layer_of(file), target[1:-1]
    assert own, f"{file} is in a new folder: add it to MAY_INCLUDE"
    for pattern, folders in CONFINED.items():
        if re.match(pattern, target):
            return any(file.is_relative_to(folder) for folder in folders)
    if not (ROOT / path).is_file():
        return not path.startswith(".")
    return path in MAY_INCLUDE[own] or layer_of(path) in [own, *MAY_INCLUDE[own]]


@pytest.mark.parametrize("top", ["kernels", "proto", "server"])
def test_includes_point_one_way(top):
    found = list(includes(top))
    wrong = [f"{file} includes {target}" for file, target in found if not is_allowed(file, target)]
    assert found
    assert not wrong, "Move what is shared into a folder that both may include:\n" + "\n".join(wrong)


@pytest.mark.parametrize(
    ("file", "target"),
    [
        ("kernels/roi/a.cc", '"kernels/runtime/job.h"'),
        ("kernels/core/a.cc", '"../runtime/job.h"'),
        ("server/pipeline/a.cc", "<grpcpp/grpcpp.h>"),
        ("server/pipeline/a.cc", '"aftermath/v1/tensor.pb.h"'),
        ("server/monitoring/a.cc", '"server/frontends/call.h"'),
        ("server/frontends/typed/a.cc", '"server/frontends/grpc/dispatcher.h"'),
    ],
)
def test_an_include_that_points_the_wrong_way_is_found(file, target):
    assert not is_allowed(Path(file), target)
