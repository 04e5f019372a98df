"""Times every way for each size of batch, checks its answers, and prints the table."""

from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch

from aftermath import AftermathError, Client
from aftermath_bench.agreement import DETECTION_OUTLIERS
from aftermath_bench.calls.latency import measure_added
from aftermath_bench.calls.processes import serving
from aftermath_bench.case import Array, Case
from aftermath_bench.frame.ways import PARAMETERS, WAYS, Scene, Way
from aftermath_bench.peers import torch_detection
from aftermath_bench.verdict import meets_time, verdict
from aftermath_bench.workloads import detection, real

BATCHES = (1, 8, 32)
# They give 200 frames, the fewest from which a p99 says anything.
FEWEST_ROUNDS = 25


@dataclass
class Row:
    way: str
    images: int
    target_us: float | None
    model_us: float | None = None
    p50_us: float | None = None
    p99_us: float | None = None
    fault: str | None = None

    def __str__(self) -> str:
        start = f"{self.way:34}{self.images:7}"
        if self.p50_us is None:
            return f"{start}  FAILED {self.fault}"
        line = f"{start}{self.model_us:10.0f}{self.p50_us:10.1f}{self.p99_us:10.1f}"
        if self.target_us is None:
            return line
        return f"{line}{self.target_us:10.0f} {verdict(meets_time(self.p50_us, self.target_us))}"


def choose_head(seed: int) -> tuple[Array, str]:
    """One image's FP32 [1,84,8400], and where it is from."""
    try:
        return real.load("yolo_v8layout_dinner.npy").astype(np.float32), "a real head"
    except (real.NoDataError, FileNotFoundError):
        return detection.detect(1).case(seed).inputs["head"], "a generated head, as AFTERMATH_TESTDATA has no real one"


def expected_rows(head: Array) -> Array:
    """One image's [K,6], by torchvision's NMS class by class: x1, y1, x2, y2, score and class."""
    case, tensors = Case("detect", {"head": head}, PARAMETERS), {"head": torch.from_numpy(head)}
    found = torch_detection.exact(case, tensors)
    boxes = torch_detection.boxes_and_scores(case, tensors)[0][0].numpy()
    return np.column_stack([boxes[found["indices"]], found["scores"], found["classes"]])


def check(rows: Array, expected: Array, images: int, exact: bool) -> None:
    got = Counter(map(tuple, rows.tolist()))
    wanted = Counter((*row, image) for row in expected.tolist() for image in range(images))
    missing, extra = (wanted - got).total(), (got - wanted).total()
    if max(missing, extra) > (0 if exact else DETECTION_OUTLIERS * wanted.total()):
        raise RuntimeError(f"{missing} of the {wanted.total()} detections are missing, and {extra} are wrong")


def _measure(way: Way, scene: Scene, expected: Array, seconds: float) -> Row:
    images = len(scene.head)
    row = Row(way.name, images, way.targets_us.get(images))
    try:
        steps = way.prepare(scene)

        def check_a_frame() -> None:
            if steps.rows:
                check(steps.rows(steps.frame()), expected, images, way.exact)

        check_a_frame()
        added = measure_added(steps.frame, steps.baseline, seconds, FEWEST_ROUNDS)
        check_a_frame()
    except (RuntimeError, AftermathError) as error:
        row.fault = str(error)
    else:
        row.model_us, row.p50_us, row.p99_us = added.model_us, added.p50_us, added.p99_us
    return row


def rows(head: Array, client: Client, device: str, seconds: float) -> Iterator[Row]:
    expected, on_device = expected_rows(head), torch.from_numpy(head).to(device)
    for images in BATCHES:
        scene = Scene(on_device.expand(images, -1, -1), client)
        for way in WAYS:
            yield _measure(way, scene, expected, seconds)


@torch.inference_mode()
def run(options: Namespace) -> dict[str, Any]:
    head, origin = choose_head(options.seed)
    report: dict[str, Any] = {"device": torch.cuda.get_device_name(), "head": origin, "rows": []}
    with (
        serving("aftermath-server", "--listen", "--device", options.device) as server,
        Client(server.unix, shared_memory=True) as client,
    ):
        print(f"What post-processing adds to a frame, in microseconds: {report['device']}; {origin}")
        print(f"{'way':34}{'images':>7}{'model':>10}{'adds p50':>10}{'p99':>10}{'target':>10}")
        for row in rows(head, client, "cuda", options.seconds):
            print(row, flush=True)
            report["rows"].append(asdict(row))
        answered = ", ".join(f"{count} on {device}" for device, count in sorted(client.info().requests.items()))
        print(f"The server's requests ran {answered}.")
    torch.cuda.empty_cache()
    return report
