"""The GPU's server answers as the CPU's does, bit for bit. Needs none of the oracles."""

import pytest

import heads
from aftermath_bench.workloads.panoptic import Scenes
from aftermath_bench.workloads.real import REAL
from outcomes import bits

HEADS = heads.YOLO | heads.DETR
SCENES = Scenes(batch=2, height=201, width=333, classes=19, first_thing=11, objects=12)
MAPS = {
    "merge": SCENES.merge(),
    "noise": SCENES.noise(),
    "labels": SCENES.deeplab(),
    "logits": SCENES.deeplab(logits=True),
}


@pytest.fixture
def assert_agree(cuda_client, cpu_client):
    def check(op, arguments):
        on_gpu, on_cpu = (bits(getattr(client, op)(**arguments)) for client in (cuda_client, cpu_client))
        assert len(on_gpu) == len(on_cpu)
        assert [(i, name) for i, image in enumerate(on_cpu) for name in image if on_gpu[i][name] != image[name]] == []

    return check


@pytest.mark.parametrize("name", HEADS)
def test_heads(assert_agree, rng, name):
    assert_agree("detect", HEADS[name](rng))


@pytest.mark.parametrize("name", MAPS)
def test_maps(assert_agree, name):
    case = MAPS[name].case(seed=0)
    assert_agree(case.op, case.inputs | case.params)


@pytest.mark.usefixtures("real")
@pytest.mark.parametrize("name", REAL)
def test_real_inputs(assert_agree, name):
    case = REAL[name].case(seed=0)
    assert_agree(case.op, case.inputs | case.params)
