"""Finds the objects in a photo with DETR, has Aftermath turn the model's output into detections, and draws them.

    pip install "./client/python[supervision]" transformers timm
    make serve &
    python examples/detect_photo.py photo.jpg picture.png

The first run downloads the model, about 170 MB.
"""

import argparse

import supervision
import torch
from PIL import Image, ImageOps
from transformers import AutoImageProcessor, AutoModelForObjectDetection

from aftermath import AftermathError, Client

MODEL = "facebook/detr-resnet-50"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photo")
    parser.add_argument("picture", help="the file to write")
    parser.add_argument("--server", help="host:port or unix:PATH (default: $AFTERMATH_SERVER, or 127.0.0.1:50051)")
    parser.add_argument("--threshold", type=float, default=0.9, help="the lowest score to draw (default: 0.9)")
    options = parser.parse_args()

    photo = ImageOps.exif_transpose(Image.open(options.photo)).convert("RGB")
    model = AutoModelForObjectDetection.from_pretrained(MODEL)
    with torch.inference_mode():
        raw = model(**AutoImageProcessor.from_pretrained(MODEL)(photo, return_tensors="pt"))

    with Client(options.server) as client:
        (found,) = client.detect(
            raw.logits,
            boxes=raw.pred_boxes,
            layout="detr",
            num_classes=model.config.num_labels,
            score_threshold=options.threshold,
            image_sizes=[(photo.height, photo.width)],
        )

    detections = found.to_supervision(model.config.id2label)
    labels = [f"{name} {score:.2f}" for name, score in zip(detections["class_name"], found.scores, strict=True)]
    for label, box in zip(labels, found.boxes.round().astype(int), strict=True):
        print(label, box)
    picture = supervision.BoxAnnotator().annotate(photo, detections)
    supervision.LabelAnnotator(text_scale=0.4, text_padding=3, smart_position=True).annotate(
        picture, detections, labels
    ).save(options.picture)


if __name__ == "__main__":
    try:
        main()
    except (AftermathError, OSError) as error:
        raise SystemExit(f"error: {error}") from None
