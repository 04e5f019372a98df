"""Draws the demo's street, and makes up what a detector and a panoptic model might say about it.

Run it from this folder, with NumPy and Pillow, to write the files that lie beside it again.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

WIDTH, HEIGHT = 960, 540
INPUT_SIDE = 640  # The detector sees the street letterboxed into a square.
ANCHORS = 8400
THINGS = ["person", "car", "bus"]
CLASSES = [*THINGS, "pavement", "sky", "building", "road", "tree"]

Box = tuple[float, float, float, float]


@dataclass(frozen=True)
class Thing:
    kind: str
    box: Box
    color: str
    score: float


# From the back to the front.
STREET = [
    Thing("person", (96, 282, 128, 372), "#c8553d", 0.81),
    Thing("person", (232, 284, 262, 368), "#2d6a8f", 0.74),
    Thing("person", (862, 280, 896, 374), "#6b4e9b", 0.88),
    Thing("bus", (450, 268, 800, 432), "#e9b44c", 0.96),
    Thing("car", (120, 400, 360, 496), "#d1495b", 0.94),
    Thing("car", (650, 424, 900, 524), "#3d8b8b", 0.91),
]

# Each kind's parts: a shape, its place as fractions of the thing's box, and its colour if not the thing's own.
GLASS, TYRE, SKIN, CLOTH = "#cfe8f3", "#22252b", "#e0ac86", "#33384a"
PARTS: dict[str, list[tuple[str, Box, str | None]]] = {
    "person": [
        ("rounded", (0.16, 0.55, 0.46, 1), CLOTH),
        ("rounded", (0.54, 0.55, 0.84, 1), CLOTH),
        ("rounded", (0, 0.2, 1, 0.62), None),
        ("ellipse", (0.2, 0, 0.8, 0.22), SKIN),
    ],
    "car": [
        ("rounded", (0.2, 0, 0.76, 0.6), None),
        ("rounded", (0, 0.38, 1, 0.82), None),
        ("rounded", (0.24, 0.08, 0.46, 0.38), GLASS),
        ("rounded", (0.49, 0.08, 0.72, 0.38), GLASS),
        ("ellipse", (0.12, 0.6, 0.28, 1), TYRE),
        ("ellipse", (0.72, 0.6, 0.88, 1), TYRE),
    ],
    "bus": [
        ("rounded", (0, 0, 1, 0.87), None),
        *[("rounded", (0.04 + 0.19 * n, 0.12, 0.2 + 0.19 * n, 0.45), GLASS) for n in range(5)],
        ("ellipse", (0.12, 0.72, 0.25, 1), TYRE),
        ("ellipse", (0.74, 0.72, 0.87, 1), TYRE),
    ],
}


class Painter:
    """Paints the picture and its two label maps together."""

    def __init__(self) -> None:
        self.picture = Image.new("RGB", (WIDTH, HEIGHT))
        self.semantic = Image.new("L", (WIDTH, HEIGHT))
        self.instance = Image.new("L", (WIDTH, HEIGHT))

    def paint(self, shape: str, box: Box, color: str, kind: str, instance: int = 0) -> None:
        fills: list[str | int] = [color, CLASSES.index(kind), instance]
        for layer, fill in zip((self.picture, self.semantic, self.instance), fills, strict=True):
            if shape == "ellipse":
                ImageDraw.Draw(layer).ellipse(box, fill)
            else:
                ImageDraw.Draw(layer).rounded_rectangle(box, 9 if shape == "rounded" else 0, fill)


def paint_street() -> Painter:
    painter = Painter()
    painter.paint("square", (0, 0, WIDTH, 340), "#bfe0f5", "sky")
    for left, top, right, color in [(0, 110, 170, "#c9b8a3"), (170, 50, 300, "#a8b0bd"), (520, 130, 760, "#d4a88c")]:
        painter.paint("square", (left, top, right, 340), color, "building")
        for x in range(left + 20, right - 30, 36):
            for y in range(top + 20, 260, 44):
                painter.paint("square", (x, y, x + 20, y + 26), "#f3efe2", "building")
    painter.paint("square", (0, 340, WIDTH, 385), "#cfcac0", "pavement")
    painter.paint("square", (0, 385, WIDTH, HEIGHT), "#5a5f69", "road")
    for x in range(20, WIDTH, 120):
        painter.paint("square", (x, 458, x + 60, 464), "#eeeae0", "road")
    for x in (385, 835):
        painter.paint("square", (x - 8, 240, x + 8, 350), "#7a5a3c", "tree")
        painter.paint("ellipse", (x - 58, 140, x + 58, 265), "#5b9a57", "tree")
    for instance, thing in enumerate(STREET, start=1):
        x1, y1, x2, y2 = thing.box
        for shape, (u1, v1, u2, v2), part_color in PARTS[thing.kind]:
            box = (x1 + u1 * (x2 - x1), y1 + v1 * (y2 - y1), x1 + u2 * (x2 - x1), y1 + v2 * (y2 - y1))
            painter.paint(shape, box, part_color or thing.color, thing.kind, instance)
    return painter


def detector_head() -> NDArray[np.float32]:
    """A YOLOv8 head in which twenty anchors see each thing, most of them less well than the first."""
    random = np.random.default_rng(1)
    head = np.zeros((1, 4 + len(THINGS), ANCHORS), np.float32)
    gain = INPUT_SIDE / WIDTH
    pad = (INPUT_SIDE - HEIGHT * gain) / 2
    for thing, anchors in zip(STREET, random.choice(ANCHORS, (len(STREET), 20), replace=False), strict=True):
        x1, y1, x2, y2 = np.array(thing.box) * gain
        errors = random.uniform(-0.04, 0.04, (4, len(anchors))) * (np.arange(len(anchors)) > 0)
        box = np.array([(x1 + x2) / 2, (y1 + y2) / 2 + pad, x2 - x1, y2 - y1])
        head[0][:4, anchors] = box[:, None] + errors * box[[2, 3, 2, 3], None]
        head[0][4 + THINGS.index(thing.kind), anchors] = thing.score - 4 * np.abs(errors).sum(axis=0)
    return head


def main() -> None:
    painter = paint_street()
    semantic, instance = np.array(painter.semantic), np.array(painter.instance)
    semantic[330:380, 450:560] = THINGS.index("car")  # A mistake in the bus, which the merge outvotes.
    painter.picture.save("street.png", optimize=True)
    np.savez_compressed("head.npz", head=detector_head())
    np.savez_compressed("maps.npz", semantic=semantic, instance=instance, thing_ids=np.arange(len(THINGS)))
    Path("names.txt").write_text("\n".join(CLASSES) + "\n")


if __name__ == "__main__":
    main()
