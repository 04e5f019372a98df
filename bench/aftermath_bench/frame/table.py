"""Times every way for each size of batch, checks its answers, and prints the table."""

import contextlib
import functools
import importlib.util
import itertools
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch

from aftermath import AftermathError, Client
from aftermath_bench.agreement import DETECTION_OUTLIERS
from aftermath_bench.calls.latency import Latency, measure_added
from aftermath_bench.calls.processes import call_from_cpp, serving
from aftermath_bench.case import Array, Case
from aftermath_bench.frame import label_maps
from aftermath_bench.frame.ways import PARAMETERS, WAYS, Scene, Steps
from aftermath_bench.peers import torch_detection
from aftermath_bench.verdict import meets_time, verdict
from aftermath_bench.workloads import detection, real

BATCHES = (1, 8, 32)
# They give 200 frames, the fewest from which a p99 says anything.
FEWEST_ROUNDS = 25
CPP_WAY = "the service, from C++"
CPP_ABOVE_FLOOR_US = 50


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


def _time(prepare: Callable[[], Steps], seconds: float) -> Latency:
    steps = prepare()

    def check_a_frame() -> None:
        if steps.check:
            steps.check(steps.frame())

    check_a_frame()
    added = measure_added(steps.frame, steps.baseline, seconds, FEWEST_ROUNDS)
    check_a_frame()
    return added


def _row(way: str, images: int, target_us: float | None, measure: Callable[[], Latency]) -> Row:
    try:
        added = measure()
    except real.NoDataError:
        raise
    except (RuntimeError, AftermathError) as error:
        return Row(way, images, target_us, fault=str(error))
    return Row(way, images, target_us, added.model_us, added.p50_us, added.p99_us)


def _above(floors: list[Row], margin_us: float) -> float | None:
    return min((floor.p50_us + margin_us for floor in floors if floor.p50_us is not None), default=None)


def rows(head: Array, client: Client, device: str, seconds: float) -> Iterator[Row]:
    expected, on_device = expected_rows(head), torch.from_numpy(head).to(device)
    for images in BATCHES:
        floors: list[Row] = []
        for way in WAYS:
            target_us = _above(floors, way.above_floor_us) if way.above_floor_us else way.targets_us.get(images)
            check_rows = functools.partial(check, expected=expected, images=images, exact=way.exact)
            with contextlib.ExitStack() as cleanup:
                prepare = functools.partial(
                    way.prepare, Scene(on_device.expand(images, -1, -1), client, check_rows, cleanup)
                )
                row = _row(way.name, images, target_us, functools.partial(_time, prepare, seconds))
            floors += [row] if way.is_floor else []
            yield row
        if device == "cuda" and row.model_us:
            # The C++ caller has no framework, so its model is a kernel that lasts as long as this one.
            case = Case("detect", {"head": head.repeat(images, 0)}, PARAMETERS)
            flags = "--memory=cuda", f"--model-us={row.model_us:.0f}"
            measure = functools.partial(call_from_cpp, case, client.address, seconds, *flags)
            yield _row(CPP_WAY, images, _above(floors, CPP_ABOVE_FLOOR_US), measure)


def label_map_rows(client: Client, device: str, seconds: float) -> Iterator[Row]:
    """Raises NoDataError without the real maps that the logits are made from."""
    ways = {"the service": label_maps.service}
    if importlib.util.find_spec("transformers"):
        ways = {"Transformers": label_maps.transformers} | ways
    for op in label_maps.WORKLOADS:
        for name, way in ways.items():
            prepare = functools.partial(way, op, client, device)
            yield _row(f"{op}, {name}", 1, None, functools.partial(_time, prepare, seconds))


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
        timed = rows(head, client, "cuda", options.seconds), label_map_rows(client, "cuda", options.seconds)
        try:
            for row in itertools.chain(*timed):
                print(row, flush=True)
                report["rows"].append(asdict(row))
        except real.NoDataError as error:
            print(f"The label maps are skipped: {error}.")
        answered = ", ".join(f"{count} on {device}" for device, count in sorted(client.info().requests.items()))
        print(f"The server's requests ran {answered}.")
    torch.cuda.empty_cache()
    return report
