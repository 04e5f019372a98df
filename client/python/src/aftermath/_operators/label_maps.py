from collections.abc import Iterable
from typing import Literal

from typing_extensions import Unpack

from aftermath._operators import Call, OperatorOptions, operator, results
from aftermath._tensors import TensorLike
from aftermath.panoptic import Panoptic
from aftermath.semantic import SemanticMap


class MapOptions(OperatorOptions, total=False):
    """The small maps cover the model's whole input, and are placed by:
    resize: How each image was fitted to that input. Default: "stretch".
    image_rects: In place of `resize`, [N,4]: x1, y1, x2, y2 of the part of the input that each image was mapped onto.
    input_height: The height of the input, which all but "stretch" need.
    input_width: Likewise its width.
    max_height: No image is higher. With `max_width` it spares a wait for `image_sizes` that lie on a GPU, and the
        fixed-size form needs both for those and under `torch.compile`.
    max_width: No image is wider.
    channels_last: The class or query axis of the small maps comes last.
    """

    resize: Literal["letterbox", "top_left", "stretch"] | None
    image_rects: TensorLike | None
    input_height: int | None
    input_width: int | None
    max_height: int | None
    max_width: int | None
    channels_last: bool | None


def semantic_map(
    logits: TensorLike,
    image_sizes: TensorLike,
    *,
    class_logits: TensorLike | None = None,
    num_classes: int | None = None,
    threshold: float | None = None,
    with_areas: bool | None = None,
    with_confidence: bool | None = None,
    **options: Unpack[MapOptions],
) -> Call[list[SemanticMap]]:
    """Resizes each class's logits to the image, and gives each pixel the class with the largest.

    Args:
        logits: [N,C,h,w]. With `class_logits`, the mask logits of queries, [N,Q,h,w].
        image_sizes: [N,2]: each original image's height and width.
        class_logits: [N,Q,C+1], from a Mask2Former or a model like it.
        num_classes: If given, the inputs must have this many classes.
        threshold: With one class, a pixel is 1 where its logit is above this, and otherwise 0. Default: 0.
        with_areas: Also count each class's pixels.
        with_confidence: Also give each pixel the probability of its class, which takes much longer.

    Returns:
        One result for each image, at its own size.
    """
    return operator(locals(), results.semantic_maps)


def panoptic_queries(
    class_logits: TensorLike,
    mask_logits: TensorLike,
    image_sizes: TensorLike,
    *,
    thing_ids: Iterable[int] | None = None,
    score_threshold: float | None = None,
    overlap_threshold: float | None = None,
    fill: bool | None = None,
    label_divisor: int | None = None,
    void_label: int | None = None,
    with_segments: bool = True,
    **options: Unpack[MapOptions],
) -> Call[list[Panoptic]]:
    """Mask2Former's panoptic post-processing: confident queries compete for each pixel of the image.

    Args:
        class_logits: [N,Q,C+1], where the last class means "no object".
        mask_logits: [N,Q,h,w].
        image_sizes: [N,2]: each original image's height and width.
        thing_ids: The classes that are things. The queries of any other class share one segment.
        score_threshold: A query competes if its probability is strictly above this. Default: 0.8.
        overlap_threshold: A query is dropped if the pixels that it wins, over those of its own mask, are below this.
            Default: 0.8.
        fill: A query gets all the pixels that it wins, even outside its own mask, as in Transformers and MMDetection.
        label_divisor: Separates class from instance number in the map. Default: 1000.
        void_label: Void pixels become `void_label * label_divisor`. It may be negative. Default: 255.
        with_segments: Also list each image's segments.

    Returns:
        One result for each image, at its own size.
    """
    return operator(locals(), results.panoptic_maps)
