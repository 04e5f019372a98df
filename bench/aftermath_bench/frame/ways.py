"""Each way to get from the head that a model wrote to its detections. A way is one row of the table."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
import torchvision

from aftermath import Client, Detections, Engine, PaddedDetections
from aftermath_bench.case import Array
from aftermath_bench.frame import second_process
from aftermath_bench.model import Model
from aftermath_bench.peers.torch_detection import APART

PARAMETERS: dict[str, Any] = {"layout": "YOLOV8", "num_classes": 80, "score_threshold": 0.25, "iou_threshold": 0.45}


@dataclass(frozen=True)
class Scene:
    """What a way is given for one size of batch."""

    head: torch.Tensor
    """[N,84,8400], on the model's device: what the model writes."""
    client: Client
    """With default settings and shared memory."""
    check: Callable[[Array], None]
    """Raises a RuntimeError unless these are the detections, as [K,7]: x1, y1, x2, y2, score, class and image."""
    cleanup: contextlib.ExitStack
    """Ends when the way has been timed."""

    def check_batch(self, batch: Sequence[Detections]) -> None:
        self.check(rows_of(batch))

    def model_writing(self, output: torch.Tensor) -> Model:
        """`output` is cleared, so a way that does not wait for the model's first run gives a wrong answer."""
        output.zero_()
        return Model(len(self.head), lambda: output.copy_(self.head))

    def plain_buffer(self) -> torch.Tensor:
        return self.head.new_empty(self.head.shape)

    def shared_buffer(self) -> torch.Tensor:
        return self.client.empty(self.head.shape, self.head.dtype, self.head.device)


@dataclass(frozen=True)
class Steps:
    frame: Callable[[], Any]
    baseline: Callable[[], object]
    """The same frame without post-processing."""
    check: Callable[[Any], None] | None = None
    """Raises a RuntimeError if what `frame` returned is wrong. It is not timed."""


@dataclass(frozen=True)
class Way:
    name: str
    prepare: Callable[[Scene], Steps]
    targets_us: dict[int, float] = field(default_factory=dict)
    """On an H100, by the number of images."""
    above_floor_us: float | None = None
    """Or the target is this much above the quickest floor of the same run."""
    is_floor: bool = False
    exact: bool = True


def pytorch(scene: Scene) -> Steps:
    head = scene.plain_buffer()
    model = scene.model_writing(head)
    return Steps(model.followed_by(lambda: _with_torchvision(head)), model.run, scene.check)


def engine(scene: Scene) -> Steps:
    head, in_process = scene.plain_buffer(), Engine()
    model = scene.model_writing(head)
    return Steps(model.followed_by(lambda: in_process.detect(head, **PARAMETERS)), model.run, scene.check_batch)


def engine_and_fields(scene: Scene) -> Steps:
    """A result's fields are cut from the batch's arrays when they are first read, which this way pays for too."""
    head, in_process = scene.plain_buffer(), Engine()
    model = scene.model_writing(head)

    def detect_and_read() -> list[Detections]:
        batch = in_process.detect(head, **PARAMETERS)
        for found in batch:
            _ = found.boxes, found.scores, found.classes
        return batch

    return Steps(model.followed_by(detect_and_read), model.run, scene.check_batch)


def in_the_graph(scene: Scene) -> Steps:
    """Two graphs of one model and one buffer, of which the second goes on to the fixed-size form."""
    head, fixed_size, captured = scene.plain_buffer(), Engine().fixed_size, list[PaddedDetections]()
    alone = scene.model_writing(head)
    whole = alone.ending_with(lambda: captured.append(fixed_size.detect(head, **PARAMETERS)))
    return Steps(whole.run, alone.run, lambda _: scene.check(_unpadded(captured[-1])))


def spinning_process(scene: Scene, runs_on_gpu: bool) -> Steps:
    process = scene.cleanup.enter_context(second_process.spinning(scene.head, runs_on_gpu))
    model = scene.model_writing(process.head)
    return Steps(model.followed_by(process.detect), model.run, scene.check)


def service(scene: Scene) -> Steps:
    head = scene.shared_buffer()
    model = scene.model_writing(head)
    return Steps(model.followed_by(lambda: scene.client.detect(head, **PARAMETERS)), model.run, scene.check_batch)


def service_without_model(scene: Scene) -> Steps:
    head = scene.shared_buffer().copy_(scene.head)
    return Steps(lambda: scene.client.detect(head, **PARAMETERS), lambda: None, scene.check_batch)


def nothing(scene: Scene) -> Steps:
    """The model against itself, which shows how small a time the method resolves."""
    model = scene.model_writing(scene.plain_buffer())
    return Steps(model.run, model.run)


WAYS = [
    # It keeps classes and images apart by shifting their boxes, which rounds them.
    Way("PyTorch in the caller", pytorch, exact=False),
    Way("Engine, results in hand", engine, {1: 45, 8: 53, 32: 98}),
    Way("Engine, each image's fields read", engine_and_fields),
    Way("fixed-size, in the model's graph", in_the_graph, {1: 18, 8: 25, 32: 50}),
    Way("a second process, on the GPU", functools.partial(spinning_process, runs_on_gpu=True), is_floor=True),
    Way("a second process, on a core", functools.partial(spinning_process, runs_on_gpu=False), is_floor=True),
    Way("the service, from Python", service, above_floor_us=100),
    Way("the same call, no model", service_without_model),
    Way("nothing (the method's noise)", nothing),
]


def rows_of(batch: Sequence[Detections]) -> Array:
    return np.vstack(
        [
            np.column_stack([found.boxes, found.scores, found.classes, np.full(len(found), image)])
            for image, found in enumerate(batch)
        ]
    )


def _unpadded(padded: PaddedDetections) -> Array:
    columns = [column.cpu().numpy() for column in (padded.boxes, padded.scores, padded.classes, padded.indices)]
    counts = padded.counts.tolist()
    return rows_of([Detections(*(column[i, : max(count, 0)] for column in columns)) for i, count in enumerate(counts)])


def _with_torchvision(head: torch.Tensor) -> Array:
    """One NMS call for the whole batch and one copy to the host: the fastest that PyTorch gets."""
    best, best_classes = head[:, 4:].max(1)
    images, anchors = (best > PARAMETERS["score_threshold"]).nonzero(as_tuple=True)
    centred, scores, classes = head[images, :4, anchors], best[images, anchors], best_classes[images, anchors]
    centres, halves = centred[:, :2], centred[:, 2:] / 2
    boxes = torch.cat([centres - halves, centres + halves], 1)
    shifts = torch.stack([images, classes], 1).repeat(1, 2) * APART
    kept = torchvision.ops.nms(boxes + shifts, scores, PARAMETERS["iou_threshold"])
    return torch.cat([boxes, scores[:, None], classes[:, None], images[:, None]], 1)[kept].cpu().numpy()
