"""`detect` against the processors of Transformers, and the example that uses it on a photo."""

import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

import heads
from servers import ROOT

transformers = pytest.importorskip("transformers")

MODEL = "facebook/detr-resnet-50"


def assert_same(found, processor, given):
    outputs = SimpleNamespace(logits=torch.as_tensor(given["head"]), pred_boxes=torch.as_tensor(given["boxes"]))
    results = processor.post_process_object_detection(outputs, given.get("score_threshold", 0.5), given["image_sizes"])
    assert any(map(len, found))
    for image, expected, (height, width) in zip(found, results, given["image_sizes"], strict=True):
        # Transformers neither sorts nor clips.
        order = expected["scores"].argsort(descending=True)
        np.testing.assert_array_equal(image.classes, expected["labels"][order])
        np.testing.assert_allclose(image.scores, expected["scores"][order], rtol=2e-6)
        np.testing.assert_allclose(
            image.boxes, expected["boxes"][order].numpy().clip(0, [width, height] * 2), atol=1e-3
        )


@pytest.mark.parametrize("name", heads.DETR)
def test_generated_heads(client, rng, name):
    given = heads.DETR[name](rng)
    processor = transformers.DetrImageProcessor if given["layout"] == "detr" else transformers.RTDetrImageProcessor
    assert_same(client.detect(**given), processor(), given)


@pytest.fixture(scope="module")
def detr_on_a_photo(real):
    processor = transformers.DetrImageProcessor.from_pretrained(MODEL)
    model = transformers.DetrForObjectDetection.from_pretrained(MODEL)
    with Image.open(real / "yolo_v8layout_dinner.jpg") as photo, torch.inference_mode():
        outputs = model(**processor(photo, return_tensors="pt"))
    given = {"head": outputs.logits, "boxes": outputs.pred_boxes, "image_sizes": [(photo.height, photo.width)]}
    return processor, given | {"layout": "detr", "num_classes": model.config.num_labels}


def test_a_real_model_on_a_real_photo(client, detr_on_a_photo):
    processor, given = detr_on_a_photo
    assert_same(client.detect(**given), processor, given)


def test_the_example_draws_what_is_in_the_photo(cpu_client, real, tmp_path):
    photo, picture = real / "yolo_v8layout_beach.jpg", tmp_path / "picture.png"
    command = [sys.executable, ROOT / "examples/detect_photo.py", photo, picture]
    printed = subprocess.check_output(command, env=os.environ | {"AFTERMATH_SERVER": cpu_client.address}, text=True)
    assert "person" in printed
    with Image.open(photo) as before, Image.open(picture) as after:
        assert 0 < (np.asarray(before) != np.asarray(after)).any(2).mean() < 0.5
