"""Pastes the manual's calls into a shell, and checks what the text beside each says of its answer."""

import json
import os
import re
import shutil
import subprocess

import pytest

from servers import BIN, ROOT

pytestmark = pytest.mark.remote

STATED = {
    "README.md": {"indices": [0, 2]},
    "docs/operators/nms.md": {"indices": [0, 2]},
    "docs/operators/detect.md": {"boxes": [540, 280, 740, 440, 160, 80, 240, 160], "classes": [0, 1]},
    "docs/operators/detect_masks.md": {"maskRuns": [2, 2, 1, 1, 3]},
    "docs/operators/instance_masks.md": {"areas": [4], "vertices": [0, 0, 0, 1, 1, 1, 1, 0]},
    "docs/operators/keypoints.md": {"keypoints": [137, 227, 0.75]},
    "docs/operators/merge_boxes.md": {"boxes": [80, 10, 120, 30, 0, 0, 5, 5], "mergedInto": [0, 1, 0]},
    "docs/operators/panoptic_deeplab.md": {
        "panoptic": [1001, 1001, 1002, 0, 1002, 1002],
        "segmentScores": [0, 0.75, 0.5],
    },
    "docs/operators/panoptic_merge.md": {"panoptic": [0, 0, 2001, 2001, 0, 1001, 2001, 2002]},
    "docs/operators/panoptic_queries.md": {"panoptic": [1001, 1001, 255000, 255000, 0, 0]},
    "docs/operators/semantic_map.md": {"labels": [0, 2, 2, 1], "areas": [1, 1, 2]},
}


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not installed")
@pytest.mark.parametrize("page", STATED)
def test_the_call_answers_as_the_page_says(client, page):
    call = re.search(r"^grpcurl .*?PostProcess/\w+$", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)[0]
    call = call.replace("127.0.0.1:50051", client.address.replace("unix:", "unix://"))
    answer = json.loads(subprocess.run(["bash", "-c", call], check=True, stdout=subprocess.PIPE).stdout)
    for name, values in STATED[page].items():
        assert [float(value) for value in answer[name].get("ints") or answer[name]["floats"]] == values


@pytest.mark.parametrize("page", ["mask_targets", "roi_align", "roi_pool", "rotated_ps_roi_align"])
def test_the_command_prints_what_the_page_shows(client, page):
    text = (ROOT / f"docs/operators/{page}.md").read_text()
    command, shown = re.search(r"^```sh\n(.*?)^```.*?^```json\n(.*?)^```", text, re.DOTALL | re.MULTILINE).groups()
    environment = os.environ | {"AFTERMATH_SERVER": client.address, "PATH": f"{BIN}:{os.environ['PATH']}"}
    assert subprocess.check_output(["bash", "-c", command], env=environment, text=True) == shown
