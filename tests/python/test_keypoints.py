"""`keypoints` against Transformers, and against MMPose's and rtmlib's rules applied to whole maps in float64."""

import subprocess
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from transformers import VitPoseImageProcessor

from aftermath import InvalidArgumentError
from servers import BIN

BORDERS = {"zero": cv2.BORDER_CONSTANT, "reflect": cv2.BORDER_REFLECT, "mirror": cv2.BORDER_REFLECT_101}
TRANSFORMERS = {"refinement": "dark_udp", "blur_sigma": 0.8, "blur_border": "reflect", "box_format": "xywh"}


def gaussians(centres, height, width, sigma=2.0):
    """A map for each x and y of `centres`."""
    y, x = np.mgrid[:height, :width]
    return np.exp(-((x - centres[..., 0, None, None]) ** 2 + (y - centres[..., 1, None, None]) ** 2) / (2 * sigma**2))


def heatmaps(rng, people=4, height=32, width=24):
    """Peaks of many heights, up to the edges and a little beyond them."""
    peaks = gaussians(rng.uniform(-1, (width, height), (people, 17, 2)), height, width)
    return (peaks * rng.uniform(0.2, 1, (people, 17, 1, 1)) + rng.uniform(0, 0.01, peaks.shape)).astype(np.float32)


def person_boxes(rng, people=4):
    """x1, y1, x2, y2, both wider and narrower than the maps."""
    corners = rng.uniform(0, 500, (people, 2))
    return np.hstack([corners, corners + rng.uniform(40, 300, (people, 2))]).astype(np.float32)


def in_image(fractions, boxes, aspect_ratio):
    """From fractions of the crops, which are the boxes enlarged by a quarter and then to the model's aspect ratio."""
    centres, sizes = (boxes[:, :2] + boxes[:, 2:]) / 2, (boxes[:, 2:] - boxes[:, :2]) * 1.25
    sizes = np.maximum(sizes, sizes[:, ::-1] * [aspect_ratio, 1 / aspect_ratio])
    return centres[:, None] + (fractions - 0.5) * sizes[:, None]


def quarter_shift(cells, x, y):
    height, width = cells.shape
    along_x = cells[y, x + 1] - cells[y, x - 1] if 1 < x < width - 1 and y > 0 else 0
    along_y = cells[y + 1, x] - cells[y - 1, x] if 1 < y < height - 1 and x > 0 else 0
    return np.sign([along_x, along_y]) / 4


def dark_shift(blurred, x, y):
    if min(x, y, blurred.shape[1] - 1 - x, blurred.shape[0] - 1 - y) < 2:
        return np.zeros(2)
    slopes = np.gradient(np.log(np.maximum(blurred, 1e-10)))[::-1]
    hessian = np.array([np.gradient(slope)[::-1] for slope in slopes])
    return -np.linalg.solve(hessian[..., y, x], np.array(slopes)[:, y, x])


def dark_udp_shift(blurred, x, y):
    logs = np.pad(np.log(blurred.clip(1e-3, 50)), 1, "edge")[y : y + 3, x : x + 3]
    mixed = (logs * [[1, -1, 0], [-1, 2, -1], [0, -1, 1]]).sum() / 2
    hessian = np.array([[logs[1] @ [1, -2, 1], mixed], [mixed, logs[:, 1] @ [1, -2, 1]]]) + np.eye(2) * 2.0**-23
    return -np.linalg.solve(hessian, [logs[1] @ [-0.5, 0, 0.5], logs[:, 1] @ [-0.5, 0, 0.5]])


def plain_keypoints(maps, boxes, refinement, blur_kernel=11, blur_border="zero"):
    size = np.array(maps.shape[:1:-1])
    found = np.zeros((*maps.shape[:2], 2))
    for index in np.ndindex(maps.shape[:2]):
        cells = maps[index].astype(np.float64)
        y, x = np.unravel_index(cells.argmax(), cells.shape)
        found[index] = x, y
        if refinement == "quarter":
            found[index] += quarter_shift(cells, x, y)
        elif refinement != "none":
            blurred = cv2.GaussianBlur(cells, (blur_kernel, blur_kernel), 0, borderType=BORDERS[blur_border])
            moved = found[index] + (dark_shift if refinement == "dark" else dark_udp_shift)(blurred, x, y)
            if (moved >= -1).all() and (moved <= size).all():
                found[index] = moved
    fractions = found / (size - (refinement == "dark_udp"))
    return np.dstack([in_image(fractions, boxes, size[0] / size[1]), maps.max((2, 3))])


def test_vitpose_as_in_transformers(client, rng):
    maps, boxes = heatmaps(rng, 6, 64, 48), person_boxes(rng, 6)
    boxes[:, 2:] -= boxes[:, :2]
    outputs = SimpleNamespace(heatmaps=torch.from_numpy(maps))
    (people,) = VitPoseImageProcessor().post_process_pose_estimation(outputs, [boxes.tolist()])
    found = client.keypoints(maps, boxes, **TRANSFORMERS)
    np.testing.assert_allclose(found[..., :2], [person["keypoints"].numpy() for person in people], atol=2e-3)
    np.testing.assert_array_equal(found[..., 2], [person["scores"].numpy() for person in people])


@pytest.mark.parametrize(
    "options",
    [
        {"refinement": "none"},
        {"refinement": "quarter"},
        {"refinement": "dark"},
        {"refinement": "dark", "blur_kernel": 17},
        {"refinement": "dark_udp"},
        {"refinement": "dark_udp", "blur_border": "mirror"},
        {"refinement": "dark_udp", "blur_border": "reflect", "blur_kernel": 17},
    ],
    ids=lambda options: "-".join(map(str, options.values())),
)
def test_heatmaps_by_the_rules_of_mmpose_and_rtmlib(client, rng, options):
    maps, boxes = heatmaps(rng), person_boxes(rng)
    expected = plain_keypoints(maps, boxes, **options)
    np.testing.assert_allclose(client.keypoints(maps, boxes, **options), expected, atol=5e-3)


@pytest.mark.parametrize("border", ["reflect", "mirror"])
def test_a_blur_wider_than_the_map_folds_as_opencvs_does(client, rng, border):
    maps = gaussians(rng.uniform(0, (3, 4), (4, 17, 2)), 5, 4, 0.7).astype(np.float32)
    boxes, options = person_boxes(rng), {"refinement": "dark_udp", "blur_border": border}
    np.testing.assert_allclose(
        client.keypoints(maps, boxes, **options), plain_keypoints(maps, boxes, **options), atol=0.1
    )


@pytest.mark.parametrize(("rule", "combine"), [("min", np.minimum), ("mean", lambda x, y: (x + y) / 2)])
def test_rtmpose(client, rng, rule, combine):
    x, y, boxes = rng.random((4, 17, 384), np.float32), rng.random((4, 17, 512), np.float32), person_boxes(rng)
    found = client.keypoints(x, boxes, simcc_y=y, refinement="none", simcc_score=rule)
    fractions = np.dstack([x.argmax(2) / 384, y.argmax(2) / 512])
    np.testing.assert_allclose(found[..., :2], in_image(fractions, boxes, 192 / 256), atol=1e-3)
    np.testing.assert_array_equal(found[..., 2], combine(x.max(2), y.max(2)))


@pytest.mark.parametrize("simcc", [False, True])
@pytest.mark.parametrize("refinement", ["dark", "dark_udp"])
def test_dark_finds_the_centre_of_a_gaussian(client, rng, refinement, simcc):
    centres = rng.uniform(10, 30, (1, 17, 2))
    maps = gaussians(centres, 48, 40).astype(np.float32)
    inputs = {"heatmaps": maps.max(2), "simcc_y": maps.max(3)} if simcc else {"heatmaps": maps}
    found = client.keypoints(
        boxes=[[0.0, 0, 40, 48]], refinement=refinement, box_scale=1, align_corners=False, **inputs
    )
    np.testing.assert_allclose(found[..., :2], centres, atol=0.02)


def test_a_refusal_names_the_cell(client, rng):
    maps = heatmaps(rng)
    maps[2, 5, 7, 3] = np.nan
    with pytest.raises(InvalidArgumentError, match=r"heatmaps\[2,5,7,3\]: got NaN"):
        client.keypoints(maps, person_boxes(rng), refinement="none")


def test_the_command_lists_every_keypoint_and_draws_the_confident_ones(cpu_client, tmp_path):
    maps = gaussians(np.array([[[2, 3], [6, 7]], [[4, 4], [8, 1]]]), 10, 10) * [[[1]], [[0.25]]]
    np.savez(tmp_path / "in.npz", heatmaps=maps, boxes=[[0, 0, 500, 500], [500, 0, 1000, 500]], box_scale=1)
    Image.new("L", (1000, 600), 128).save(tmp_path / "photo.png")
    command = [BIN / "aftermath", "-s", cpu_client.address, "keypoints", "in.npz", "--refinement=none"]
    printed = subprocess.check_output([*command, "--image=photo.png", "--draw=out.png"], cwd=tmp_path, text=True)
    assert [line.split() for line in printed.splitlines()] == [
        ["person", "keypoint", "x", "y", "score"],
        ["0", "0", "100.00", "150.00", "1.0000"],
        ["0", "1", "300.00", "350.00", "0.2500"],
        ["1", "0", "700.00", "200.00", "1.0000"],
        ["1", "1", "900.00", "50.00", "0.2500"],
    ]
    painted = (np.array(Image.open(tmp_path / "out.png")) != 128).any(axis=2)
    assert painted[[150, 350, 200, 50], [100, 300, 700, 900]].tolist() == [True, False, True, False]
