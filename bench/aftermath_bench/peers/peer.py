from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from aftermath_bench.case import BF16, Array, Arrays, Case

Tensors = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Peer:
    name: str
    run: Callable[[], Any]
    answer: Callable[[Any], Arrays]
    """Turns what `run` returned into Aftermath's outputs, or some of them. It is not timed."""


Peers = Iterator[Peer]


def to_torch(array: Array) -> torch.Tensor:
    return (
        torch.from_numpy(array.view(np.int16)).view(torch.bfloat16) if array.dtype == BF16 else torch.from_numpy(array)
    )


def to_numpy(tensor: torch.Tensor) -> Array:
    return (tensor.float() if tensor.is_floating_point() else tensor).cpu().numpy()


def named(name: str) -> Callable[[torch.Tensor], Arrays]:
    return lambda tensor: {name: to_numpy(tensor)}


def detections(images: Iterable[tuple[Any, ...]]) -> Arrays:
    """From each image's box indices and classes."""
    indices, classes = ([torch.as_tensor(part).long().cpu() for part in parts] for parts in zip(*images, strict=True))
    counts = np.array([len(part) for part in indices])
    return {"counts": counts, "indices": torch.cat(indices).numpy(), "classes": torch.cat(classes).numpy()}


def is_plain_suppression(case: Case) -> bool:
    """Whether the case uses only the options that every NMS has."""
    common = {"score_threshold", "iou_threshold", "max_detections", "top_k"}
    head = {"layout", "num_classes", "input_height", "input_width", "multi_label"}
    yolo = case.inputs.keys() == {"head"} and case.params["layout"].startswith("YOLO")
    nms = case.inputs.keys() == {"boxes", "scores"}
    return (nms or yolo) and case.params.keys() <= common | head | {"classes_last"}


def score_threshold(case: Case) -> float:
    return float(np.float32(case.params.get("score_threshold", -np.inf)))


def fits_without_top_k(case: Case) -> bool:
    """Whether a peer that cannot cut each class's candidates still finds the same detections."""
    return is_plain_suppression(case) and case.params.get("top_k", np.inf) >= case.params.get("max_detections", 0)
