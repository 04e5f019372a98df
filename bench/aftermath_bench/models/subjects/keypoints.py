"""Keypoints in the image, from a top-down pose model's heatmaps."""

from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from aftermath_bench.models import scenes
from aftermath_bench.models.row import Contest, Peers, Row, Setting

HEIGHT, WIDTH = 64, 48
MOST_PIXELS_OFF = 0.01


def _vitpose(people: int, keypoints: int, setting: Setting) -> Contest:
    import transformers  # noqa: PLC0415  It takes seconds, and listing the rows does not need it.

    y, x = np.mgrid[:HEIGHT, :WIDTH]
    centres = setting.rng.uniform(4, WIDTH - 4, (2, people, keypoints, 1, 1))
    peaks = np.exp(-((x - centres[0]) ** 2 + (y - centres[1]) ** 2) / 8)
    heatmaps = setting.tensor((peaks + setting.rng.uniform(0, 0.01, peaks.shape)).astype(np.float32))
    corners = scenes.boxes(setting.rng, people)
    boxes = setting.tensor(corners)
    processor: Any = transformers.VitPoseImageProcessor()
    listed = [np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]).tolist()]

    def library() -> Any:
        return processor.post_process_pose_estimation(SimpleNamespace(heatmaps=heatmaps), listed)

    def check(got: Any) -> None:
        expected = np.stack([person["keypoints"].numpy() for person in library()[0]])
        if (off := np.abs(got[..., :2] - expected).max()) > MOST_PIXELS_OFF:
            raise RuntimeError(f"a keypoint is {off:.3g} pixels from Transformers'")

    def peers() -> Peers:
        yield "library", library

    return Contest(
        lambda: setting.engine.keypoints(heatmaps, boxes, refinement="dark_udp", blur_sigma=0.8, blur_border="reflect"),
        check,
        peers,
    )


ROWS = {"keypoints/vitpose-32": Row(partial(_vitpose, 32, 17), 45, 20)}

SWEEP = {
    "keypoints/vitpose-1": Row(partial(_vitpose, 1, 17)),
    "keypoints/vitpose-290": Row(partial(_vitpose, 290, 17)),  # With more, Transformers can be a cell off.
    "keypoints/whole-body": Row(partial(_vitpose, 8, 133)),
}
