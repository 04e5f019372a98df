"""Segments everything in a photo with SAM, has Aftermath choose among its masks and enlarge them, and draws them.

    python examples/segment_everything.py photo.jpg picture.png

It needs the `aftermath` package with its engine, supervision and transformers. The first run downloads the model, about
375 MB.
"""

import argparse

import supervision
import torch
from PIL import Image, ImageOps
from transformers import SamModel, SamProcessor

from aftermath import AftermathError, Detections, Engine

MODEL = "facebook/sam-vit-base"
INPUT_SIDE = 1024
POINTS_PER_BATCH = 64


@torch.inference_mode()
def propose(photo: Image.Image, points_per_side: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Three masks [K,256,256] for each point of a grid, and their predicted IoUs [K]."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = SamModel.from_pretrained(MODEL).to(device)
    inputs = SamProcessor.from_pretrained(MODEL)(photo, return_tensors="pt")
    embeddings = model.get_image_embeddings(inputs["pixel_values"].to(device))
    steps = (torch.arange(points_per_side) + 0.5) / points_per_side
    points = (torch.cartesian_prod(steps, steps) * inputs["reshaped_input_sizes"][0]).flip(1).to(device)
    outputs = [
        model(image_embeddings=embeddings, input_points=batch[None, :, None])
        for batch in points.split(POINTS_PER_BATCH)
    ]
    logits = torch.cat([output.pred_masks.flatten(0, 2) for output in outputs])
    return logits, torch.cat([output.iou_scores.flatten() for output in outputs])


def choose(engine: Engine, logits: torch.Tensor, scores: torch.Tensor, photo: Image.Image) -> Detections:
    """With the thresholds of SAM's own generator."""
    (found,) = engine.instance_masks(
        logits,
        scores=scores,
        score_threshold=0.88,
        min_stability=0.95,
        iou_threshold=0.7,
        image_sizes=[(photo.height, photo.width)],
        resize="top_left",
        input_height=INPUT_SIDE,
        input_width=INPUT_SIDE,
    )
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photo")
    parser.add_argument("picture", help="the file to write")
    parser.add_argument("--points-per-side", type=int, default=16, help="of the grid of prompts (default: 16)")
    options = parser.parse_args()
    if options.points_per_side < 1:
        parser.error("--points-per-side must be positive")

    photo = ImageOps.exif_transpose(Image.open(options.photo)).convert("RGB")
    logits, scores = propose(photo, options.points_per_side)
    with Engine(max_request_bytes=2 * logits.nbytes + (1 << 30)) as engine:
        found = choose(engine, logits, scores, photo)
    print(f"Kept {len(found)} of {len(scores)} masks.")
    annotator = supervision.MaskAnnotator(color_lookup=supervision.ColorLookup.INDEX)
    annotator.annotate(photo, found.to_supervision()).save(options.picture)


if __name__ == "__main__":
    try:
        main()
    except (AftermathError, OSError) as error:
        raise SystemExit(f"error: {error}") from None
