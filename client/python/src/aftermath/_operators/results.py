"""Each image's result, from the outputs of a whole batch."""

import operator
from functools import partial
from typing import Any, TypeAlias

from aftermath._backend import Outputs
from aftermath._batch import Computed, results_of
from aftermath._tensors import Array, TensorLike, to_wire
from aftermath.detections import Detections
from aftermath.masks import Mask
from aftermath.panoptic import Panoptic
from aftermath.polygons import Polygon
from aftermath.semantic import SemanticMap

Sizes: TypeAlias = list[tuple[int, int]]
"""Each image's height and width."""


def detections(outputs: Outputs) -> list[Detections]:
    """A field of `Detections` is the image's rows of the output of that name."""
    return results_of(Detections, outputs, _slices(outputs["counts"]))


def detections_with_masks(sizes: Sizes, outputs: Outputs) -> list[Detections]:
    if "masks" in outputs:
        field, make = "dense_masks", partial(_dense_masks, outputs.pop("masks"))
    elif "mask_runs" in outputs:
        field, make = "masks", partial(_masks, outputs["mask_runs"], _Groups(outputs["mask_counts"]))
    else:
        rings = _Groups(outputs["ring_counts"]), _Groups(outputs["ring_sizes"])
        field, make = "polygons", partial(_polygons, outputs["vertices"], outputs.get("ring_parents"), *rings)
    found = detections(outputs)
    for image, size in zip(found, sizes, strict=True):
        image._columns = outputs | {field: Computed(partial(make, *size))}
    return found


def semantic_maps(outputs: Outputs) -> list[SemanticMap]:
    sizes = outputs["map_sizes"]
    columns = {"_labels": _at_own_sizes(outputs["labels"], sizes), "areas": outputs.get("areas")}
    if "confidence" in outputs:
        columns["confidence"] = _at_own_sizes(outputs["confidence"], sizes)
    return results_of(SemanticMap, columns, range(len(sizes)))


def panoptic_maps(outputs: Outputs) -> list[Panoptic]:
    maps = outputs["panoptic"]
    if maps.ndim == 2:
        maps = [maps]
    columns = {"_labels": _at_own_sizes(maps, outputs["map_sizes"]) if "map_sizes" in outputs else maps}
    if "segments" in outputs:
        segments = _Groups(outputs["segment_counts"])
        columns["_segment_rows"] = segments.of(outputs["segments"])
        if "segment_scores" in outputs:
            columns["_segment_scores"] = segments.of(outputs["segment_scores"])
    return results_of(Panoptic, columns, range(len(maps)))


def sizes_of(sizes: TensorLike | None) -> Sizes:
    """Copied before the call, since the caller may reuse its array while that is in flight."""
    if sizes is None:
        return []
    if type(sizes) is list:
        try:
            return [(operator.index(height), operator.index(width)) for height, width in sizes]
        except (TypeError, ValueError):
            pass
    flat = to_wire("image_sizes", sizes).array.ravel().tolist()
    return list(zip(flat[::2], flat[1::2], strict=False))


def _slices(counts: Array) -> list[slice]:
    """Where each group of rows lies, given how many rows each has."""
    end = 0
    return [slice(end, end := end + count) for count in counts.tolist()]


class _Groups:
    """`_slices`, worked out on first use."""

    def __init__(self, counts: Array) -> None:
        self._counts = counts
        self._slices: list[slice] | None = None

    def __getitem__(self, groups: Any) -> Any:
        if self._slices is None:
            self._slices = _slices(self._counts)
        return self._slices[groups]

    def of(self, rows: Array) -> Computed:
        return Computed(lambda group: rows[self[group]])


def _at_own_sizes(maps: Any, sizes: Array) -> Computed:
    def cut(image: int) -> Any:
        height, width = sizes[image].tolist()
        return maps[image] if maps.shape[1:] == (height, width) else maps[image, :height, :width]

    return Computed(cut)


def _dense_masks(masks: Any, height: int, width: int, rows: slice) -> Any:
    return masks[rows, :height, :width]


def _masks(runs: Array, runs_of: _Groups, height: int, width: int, rows: slice) -> list[Mask]:
    return [Mask(height, width, runs[own]) for own in runs_of[rows]]


def _polygons(
    vertices: Array,
    parents: Array | None,
    rings_of: _Groups,
    vertices_of: _Groups,
    height: int,
    width: int,
    rows: slice,
) -> list[Polygon]:
    return [
        Polygon(height, width, [vertices[ring] for ring in vertices_of[own]], None if parents is None else parents[own])
        for own in rings_of[rows]
    ]
