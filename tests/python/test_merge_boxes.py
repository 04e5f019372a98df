"""`merge_boxes` against SAHI and ensemble-boxes."""

import subprocess

import numpy as np
import pytest
from ensemble_boxes import weighted_boxes_fusion
from PIL import Image
from sahi.postprocess import backends
from sahi.postprocess.combine import GreedyNMMPostprocess, batched_greedy_nmm
from sahi.prediction import ObjectPrediction

from aftermath_bench.workloads.merging import ensemble, sliced_scene
from servers import BIN


@pytest.fixture(scope="module", autouse=True)
def _sahi_without_compiling():
    usual = backends.get_postprocess_backend()
    backends.set_postprocess_backend("numpy")
    yield
    backends.set_postprocess_backend(usual)


@pytest.mark.parametrize("class_agnostic", [False, True])
@pytest.mark.parametrize(("overlap", "threshold"), [("ios", 0.5), ("ios", 0.2), ("iou", 0.3)])
@pytest.mark.parametrize("score_type", [np.float32, np.float16])
def test_tiles_merge_as_in_sahi(client, rng, overlap, threshold, class_agnostic, score_type):
    tiles = sliced_scene(rng, objects=150, side=1200, classes=2)
    tiles["boxes"] = tiles["boxes"].round()
    tiles["scores"] = tiles["scores"].astype(score_type)
    shifts = np.repeat(tiles["tile_offsets"], tiles["box_counts"], axis=0)
    predictions = [
        ObjectPrediction(box.tolist(), int(label), "", score=float(score), shift_amount=shift.tolist())
        for box, label, score, shift in zip(tiles["boxes"], tiles["labels"], tiles["scores"], shifts, strict=True)
    ]
    postprocess = GreedyNMMPostprocess(threshold, overlap.upper(), class_agnostic)
    expected = postprocess([each.get_shifted_object_prediction() for each in predictions])

    found, _ = client.merge_boxes(**tiles, overlap=overlap, iou_threshold=threshold, class_agnostic=class_agnostic)
    assert 50 < len(found) < 0.7 * len(predictions)
    assert sorted(np.column_stack([found.scores, found.boxes]).tolist()) == sorted(
        [each.score.value, *each.bbox.to_xyxy()] for each in expected
    )
    assert np.array_equal(found.classes, tiles["labels"][found.indices])


def test_each_box_goes_into_the_keeper_that_sahi_gives_it_to(client, rng):
    tiles = sliced_scene(rng, objects=400, side=1500, classes=3)
    boxes = tiles["boxes"] + np.tile(np.repeat(tiles["tile_offsets"], tiles["box_counts"], axis=0), 2).astype(
        np.float32
    )
    tiles["scores"] = tiles["scores"].round(1)
    claims = batched_greedy_nmm(np.column_stack([boxes, tiles["scores"], tiles["labels"]]).astype(np.float32), "IOS")
    keepers = np.arange(len(boxes))
    for keeper, claimed in claims.items():
        keepers[claimed] = keeper

    found, merged_into = client.merge_boxes(**tiles)
    joined = merged_into >= 0
    assert sorted(found.indices) == sorted(claims)
    assert joined.mean() > 0.9
    assert np.array_equal(found.indices[merged_into[joined]], keepers[joined])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"iou_threshold": 0.2, "score_threshold": 0.3},
        {"weights": [2, 1, 1.5], "allows_overflow": True},
        {"weights": [2, 1, 1.5], "fused_score": "max"},
        {"weights": [2, 1, 1.5], "fused_score": "box_and_model_avg", "iou_threshold": 0.4},
        {"weights": [2, 1, 1.5], "fused_score": "absent_model_aware_avg", "iou_threshold": 0.7},
    ],
    ids="-".join,
)
def test_models_fuse_as_in_ensemble_boxes(client, rng, options):
    models = ensemble(rng, models=3, boxes=120, classes=3)
    names = {"iou_threshold": "iou_thr", "score_threshold": "skip_box_thr", "fused_score": "conf_type"}
    theirs = {names.get(name, name): value for name, value in options.items()}
    boxes, scores, classes = weighted_boxes_fusion(models["boxes"], models["scores"], models["labels"], **theirs)

    found, merged_into = client.merge_boxes(**models, method="fusion", **options)
    assert 20 < len(found) < 300
    np.testing.assert_allclose(found.scores, scores, atol=1e-6)
    np.testing.assert_allclose(found.boxes, boxes, atol=1e-6)
    np.testing.assert_array_equal(found.classes, classes)
    took_part = models["scores"] > options.get("score_threshold", -1)
    assert np.array_equal(merged_into >= 0, took_part)
    assert np.array_equal(found.classes[merged_into[took_part]], models["labels"][took_part])


def test_fusion_takes_pixels_as_well_as_fractions(client, rng):
    models = ensemble(rng, models=3, boxes=120, classes=3)
    fractions, _ = client.merge_boxes(**models, method="fusion")
    pixels, _ = client.merge_boxes(**models | {"boxes": models["boxes"] * 1024}, method="fusion")
    assert np.array_equal(pixels.boxes, fractions.boxes * 1024)


def test_the_command_draws_the_joined_box(cpu_client, tmp_path):
    tiles = {"boxes": [[[400, 100, 500, 300]], [[0, 100, 200, 300]]], "tile_offsets": [[0, 0], [420, 0]]}
    np.savez(tmp_path / "in.npz", scores=[[0.5], [0.75]], **tiles)
    Image.new("L", (1000, 600), 128).save(tmp_path / "photo.png")
    command = [
        BIN / "aftermath",
        "-s",
        cpu_client.address,
        "merge-boxes",
        "in.npz",
        "--image=photo.png",
        "--draw=out.png",
    ]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()
    assert printed[1].split() == ["0", "400.00", "100.00", "620.00", "300.00", "0.7500", "0", "1"]
    painted = (np.array(Image.open(tmp_path / "out.png")) != 128).any(axis=2)
    assert painted[200, [400, 420, 500, 620]].tolist() == [True, False, False, True]
