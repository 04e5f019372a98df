"""Programs that follow the first release's manual keep working, and its presets file opens."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch

from aftermath import Client, Engine
from manual import assert_sessions_print_as_shown, edited, python_blocks
from servers import monitored_server

RELEASE = Path(__file__).with_name("first_release")
PRESETS = RELEASE / "presets.json"
SCRIPTS = python_blocks(RELEASE / "examples.md")


@pytest.fixture(scope="module")
def server():
    with monitored_server("--presets", PRESETS) as started:
        yield started


@pytest.fixture
def head(server, monkeypatch, tmp_path):
    """One detection, also saved where the examples look for it."""
    monkeypatch.setenv("AFTERMATH_SERVER", server.address)
    monkeypatch.chdir(tmp_path)
    made = np.zeros((1, 84, 8400), np.float32)
    made[0, :5, 77] = 320, 320, 100, 60, 0.75
    np.save("head.npy", made)
    return made


@pytest.mark.usefixtures("head")
def test_its_sessions_print_what_they_did():
    assert_sessions_print_as_shown(RELEASE / "examples.md")


@pytest.mark.parametrize("page", ["README.md", "client/python/README.md", "docs/open-inference.md"])
def test_its_scripts_print_the_box(server, head, capsys, page):
    exec(SCRIPTS[page].replace("127.0.0.1:50051", server.tcp_address), {"head": head})
    assert re.findall(r"\d+", capsys.readouterr().out)[:4] == ["270", "290", "370", "350"]


def test_its_model_writes_into_shared_memory(server, head):
    code = edited(SCRIPTS["docs/transports.md"], "unix:/run/aftermath.sock", server.address)
    if not torch.cuda.is_available():
        code = edited(code, '"cuda"', '"cpu"')
    exec(code, names := {"Client": Client, "torch": torch, "model": torch.from_numpy, "images": head})
    names["client"].close()
    assert names["found"].boxes.tolist() == [[270, 290, 370, 350]]


@pytest.mark.parametrize("name", json.loads(PRESETS.read_text()))
def test_each_preset_gives_what_its_parameters_give(server, rng, name):
    def uniform(*shape, high=1):
        return rng.uniform(0, high, shape).astype(np.float32)

    def yolo(channels):
        return {"head": np.hstack([uniform(1, 4, 200, high=640), uniform(1, channels, 200)]), "image_sizes": (90, 160)}

    inputs = {
        "yolo11-coco": yolo(80),
        "yolo11-pose": yolo(1 + 17 * 3),
        "detr-coco": {"head": uniform(1, 100, 92, high=200), "boxes": uniform(1, 100, 4)},
        "cityscapes": {"semantic": uniform(1, 19, 9, 9), "centers": uniform(1, 9, 9), "offsets": uniform(1, 2, 9, 9)},
    }[name]
    ((operator, parameters),) = json.loads(PRESETS.read_text())[name].items()
    field = "boxes" if operator == "detect" else "map"
    with Client(server.address) as client, Engine(presets=PRESETS) as engine:
        expected = getattr(getattr(client, operator)(**inputs, **parameters)[0], field)
        assert len(np.unique(expected)) > 2
        for caller in (client, engine):
            assert np.array_equal(getattr(getattr(caller, operator)(**inputs, preset=name)[0], field), expected)
