"""Every recipe in the manual has a test. Those of Ultralytics, Transformers and torchvision have their own files."""

from pathlib import Path

import numpy as np
from PIL import Image
from sahi.postprocess.combine import GreedyNMMPostprocess
from sahi.prediction import ObjectPrediction

from aftermath import Detections, Engine
from aftermath_bench.workloads.merging import sliced_scene
from manual import edited
from recipes import RECIPES, SIZES, recipe, run
from test_detect_raw_heads import assert_suppressed
from test_keypoints import in_image, person_boxes
from test_merge_boxes import _sahi_without_compiling  # noqa: F401

# The face tests' photo is half the input's width, so it is enlarged twice and padded below.
WIDE_PHOTO = [(180, 320)]


def test_every_recipe_has_a_test():
    tests = "".join(file.read_text() for file in Path(__file__).parent.glob("test_recipes*.py"))
    assert not [heading for heading in RECIPES if f'"{heading}"' not in tests]


@recipe("Find your model")
def test_the_start_of_every_recipe(code):
    exec(code, names := {"photos": [Image.new("RGB", size[::-1]) for size in SIZES]})
    assert names["sizes"] == SIZES
    assert isinstance(names["engine"], Engine)


def grid(stride):
    """The top left corner of each cell, twice."""
    return np.mgrid[:640:stride, :640:stride][::-1].reshape(2, -1).T.repeat(2, 0)


def assert_faces(results, corners, scores, landmarks, top=0):
    """`corners` and `landmarks` are [A,P,2] in the input's pixels. Every face lies inside the photo."""
    assert len(results[0]) > 5
    in_photo = [(points - [0, top]) / 2 for points in (corners, landmarks)]
    assert_suppressed(results, [in_photo[0].reshape(-1, 4)], [scores], in_photo[1:])


def scores_inside(rng, *point_sets, top=0):
    points = np.hstack(point_sets) - [0, top]
    return rng.random(len(points), np.float32) ** 60 * ((points > 0) & (points < [640, 360])).all((1, 2))


@recipe("RetinaFace")
def test_retinaface(code, client, rng):
    centres = np.vstack([grid(stride) + stride / 2 for stride in (8, 16, 32)])[:, None]
    sides = np.hstack([np.resize([side, 2 * side], len(grid(s))) for s, side in [(8, 16), (16, 64), (32, 256)]])
    loc, offsets = (rng.standard_normal((len(sides), points, 2), np.float32) for points in (2, 5))
    sides = sides[:, None, None]
    corners = centres + 0.1 * loc[:, :1] * sides + np.exp(0.2 * loc[:, 1:]) * sides * [[-0.5], [0.5]]
    landmarks = centres + 0.1 * offsets * sides
    scores = scores_inside(rng, corners, landmarks)
    outputs = {"conf": np.dstack([1 - scores, scores]), "loc": loc.reshape(1, -1, 4)}
    results = run(code, client, landmarks=offsets.reshape(1, -1, 10), sizes=WIDE_PHOTO, **outputs)
    assert_faces(results, corners, scores, landmarks)


@recipe("SCRFD")
def test_scrfd(code, client, rng):
    points = np.vstack([grid(stride) for stride in (8, 16, 32)])[:, None]
    strides = np.repeat([8, 16, 32], [12800, 3200, 800])[:, None, None]
    distances, offsets = rng.uniform(1, 3, (len(points), 2, 2)), rng.standard_normal((len(points), 5, 2))
    corners, landmarks = points + distances * strides * [[-1], [1]], points + offsets * strides
    scores = scores_inside(rng, corners, landmarks)
    branches = (values.reshape(len(points), -1).astype(np.float32) for values in (scores, distances, offsets))
    outputs = [level for branch in branches for level in np.split(branch, [12800, 16000])]
    assert_faces(run(code, client, outputs=outputs, sizes=WIDE_PHOTO), corners, scores, landmarks)


@recipe("YOLOv5-face")
def test_yolov5_face(code, client, rng):
    centres, sides = rng.uniform(0, 640, (9000, 1, 2)), rng.uniform(10, 60, (9000, 1, 2))
    corners, landmarks = centres + sides * [[-0.5], [0.5]], centres + rng.normal(0, 5, (9000, 5, 2))
    scores = scores_inside(rng, corners, landmarks, top=140)
    head = np.column_stack([centres[:, 0], sides[:, 0], scores, landmarks.reshape(-1, 10), np.ones(9000)])
    thresholds_of_the_others = edited(code, "num_classes=1,", "num_classes=1, score_threshold=0.5, iou_threshold=0.4,")
    results = run(thresholds_of_the_others, client, head=head[None], sizes=WIDE_PHOTO)
    assert_faces(results, corners, scores, landmarks, top=140)


@recipe("RTMPose")
def test_rtmpose(code, client, rng):
    vectors, boxes = [rng.random((4, 17, cells), np.float32) for cells in (384, 512)], person_boxes(rng)
    places = in_image(np.dstack([axis.argmax(2) / axis.shape[2] for axis in vectors]), boxes, 3 / 4)
    expected = np.dstack([places, np.min([axis.max(2) for axis in vectors], 0)])
    results = run(code, client, simcc_x=vectors[0], simcc_y=vectors[1], boxes=boxes)
    np.testing.assert_allclose(results, expected, atol=1e-3)


@recipe("SAHI")
def test_sahi(code, client, rng):
    scene = sliced_scene(rng, objects=60, side=1200, classes=2)
    ends, offsets = np.cumsum(scene["box_counts"])[:-1], scene["tile_offsets"].tolist()
    columns = [scene["boxes"].round(), scene["scores"], scene["labels"], np.arange(len(scene["scores"]))]
    tiles = list(map(Detections, *(np.split(column, ends) for column in columns)))
    predictions = [
        ObjectPrediction(box, label, "", score=score, shift_amount=offset).get_shifted_object_prediction()
        for tile, offset in zip(tiles, offsets, strict=True)
        for box, label, score in zip(tile.boxes.tolist(), tile.classes.tolist(), tile.scores.tolist(), strict=True)
    ]
    expected = GreedyNMMPostprocess(0.5, "IOS", class_agnostic=False)(predictions)
    found = run(code, client, tiles=tiles, offsets=offsets).detections
    assert 20 < len(found) < len(predictions)
    assert sorted(found.boxes.tolist()) == sorted(each.bbox.to_xyxy() for each in expected)
