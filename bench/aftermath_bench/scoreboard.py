"""Runs the chosen workloads and reports on each."""

import functools
import importlib.util
import json
import os
import sys
from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from aftermath import AftermathError
from aftermath._local import core
from aftermath_bench import agreement, stopwatch, timing
from aftermath_bench.case import Arrays, Case, Workload
from aftermath_bench.floor import essential_bytes
from aftermath_bench.kernels import Request, tuned
from aftermath_bench.verdict import meets_time, verdict
from aftermath_bench.workloads.real import NoDataError
from aftermath_bench.workloads.sets import choose

if TYPE_CHECKING:
    from aftermath_bench.peers.contest import Contest

# On the CPU, these meet their target when they come this close to a plain read of the input.
SCANS = ("nms/serve", "nms/real-serve", "detect/")
NEAR_FLOOR = 1.2


@dataclass
class Row:
    workload: str
    ours_us: dict[str, float] = field(default_factory=dict)
    peers_us: dict[str, float] = field(default_factory=dict)
    floor_us: float | None = None
    target_us: float | None = None
    speedup: float | None = None
    agrees_with: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)

    def record_check(self, other: str, faults: list[str]) -> None:
        self.faults += [f"against {other}: {fault}" for fault in faults]
        if not faults and other not in self.agrees_with:
            self.agrees_with.append(other)

    def __str__(self) -> str:
        times = [*self.ours_us.values(), self.floor_us, self.target_us]
        cells = "".join(f"{time:11.1f}" if time else " " * 11 for time in times)
        outcome = ""
        if self.target_us and self.ours_us and not self.faults:
            outcome = verdict(meets_time(next(iter(self.ours_us.values())), self.target_us))
        speedup = f"{self.speedup:.1f}x" if self.speedup else ""
        peers = ", ".join(f"{name} {time:.1f}" for name, time in self.peers_us.items())
        agrees = f"  = {', '.join(self.agrees_with)}" if self.agrees_with else ""
        line = f"{self.workload:38}{cells} {outcome:6}{speedup:>9}  {peers}{agrees}".rstrip()
        return "\n    FAILED ".join([line, *self.faults])


@dataclass
class Prepared:
    case: Case
    on_cpu: Arrays
    essential_bytes: int


class Scoreboard:
    def __init__(self, options: Namespace) -> None:
        self.options = options
        self.tunings = {"ours": ""} | {f"tune {i}": tuning for i, tuning in enumerate(options.tune, 1)}
        """The thresholds that each column overrides."""
        self.gpu = self._open_gpu()

    @functools.cached_property
    def contest(self) -> "Contest | None":
        if self.options.no_peers:
            return None
        if not importlib.util.find_spec("torchvision"):
            print(f"Timing Aftermath alone: {sys.executable} has no PyTorch and torchvision.")
            return None
        from aftermath_bench.peers import contest  # noqa: PLC0415  PyTorch takes seconds to load.

        return contest.Contest(bool(self.gpu), self.options.threads, self.options.upstream)

    def _open_gpu(self) -> str | None:
        if self.options.device == "cpu":
            return None
        try:
            return core.open_gpu(0)
        except AftermathError as error:
            if self.options.device == "cuda":
                sys.exit(f"aftermath-bench: {error}")
            print(f"Using the CPU: {error}.")
            return None

    @property
    def device(self) -> str:
        return self.gpu or f"CPU, {self.options.threads} thread(s)"

    def run_once(self, workloads: dict[str, Workload]) -> None:
        for workload in workloads.values():
            Request(workload.case(self.options.seed), bool(self.gpu), self.options.threads).run()

    def rows(self, workloads: dict[str, Workload]) -> Iterator[Row]:
        """Prepares a workload on each core, and times them only when all cores are quiet again."""
        names, cores = list(workloads), len(os.sched_getaffinity(0))
        with ThreadPoolExecutor(cores) as pool:
            for first in range(0, len(names), cores):
                futures = {name: pool.submit(self._prepare, workloads[name]) for name in names[first : first + cores]}
                contest = self.contest  # Loads while the inputs are made.
                wait(futures.values())
                for name, future in futures.items():
                    row = Row(name)
                    try:
                        self._measure(row, workloads[name], future.result(), contest)
                    except NoDataError as error:
                        print(f"{name:38}skipped: {error}")
                        continue
                    except (AftermathError, RuntimeError) as error:  # The latter is a peer's.
                        row.faults.append(str(error))
                    yield row

    def _prepare(self, workload: Workload) -> Prepared:
        case = workload.case(self.options.seed)
        outputs = Request(case, on_gpu=False).run()
        return Prepared(case, outputs, essential_bytes(case, outputs))

    def _measure(self, row: Row, workload: Workload, prepared: Prepared, contest: "Contest | None") -> None:
        case = prepared.case
        answers = []
        request = Request(case, bool(self.gpu), self.options.threads)
        for column, tuning in self.tunings.items():
            with tuned(tuning):
                answers.append(request.run())
                row.ours_us[column] = timing.median(request.time)
                again = request.run()
            if any(again[name].tobytes() != output.tobytes() for name, output in answers[-1].items()):
                row.faults.append(f"{column} answered differently after the timed runs")
            if self.gpu or tuning or self.options.threads > 1:
                faults = agreement.between_devices(case, answers[-1], prepared.on_cpu)
                row.record_check("cpu", [f"{column}: {fault}" for fault in faults])
        row.floor_us = self._time_read(prepared.essential_bytes)
        for entry in contest.run(case) if contest else ():
            if entry.microseconds:
                row.peers_us[entry.name] = entry.microseconds
            row.record_check(entry.name, agreement.with_peer(case, answers[0], entry.answer, entry.exact))

        best_peer = min(row.peers_us.values(), default=None)
        row.speedup = best_peer and best_peer / row.ours_us["ours"]
        if self.gpu:
            row.target_us = workload.target_us
        elif best_peer and workload.cpu_speedup and self.options.threads == 1:
            near_floor = NEAR_FLOOR * row.floor_us if row.workload.startswith(SCANS) else 0
            row.target_us = max(best_peer / workload.cpu_speedup, near_floor)

    def _time_read(self, size: int) -> float:
        if self.gpu:
            return timing.median(lambda: stopwatch.time_read(size))
        return timing.wall(np.ones(size // 4 + 1, np.uint32).max)


def run(options: Namespace, frame: dict[str, Any] | None) -> int:
    """`frame` is the report of the table before this one, which goes into the same file."""
    workloads = choose(options)
    if options.list:
        print(*workloads, sep="\n")
        return 0
    scoreboard = Scoreboard(options)
    if options.once:
        scoreboard.run_once(workloads)
        return 0

    print(f"{scoreboard.device}; seed {options.seed}; medians in microseconds; = names the answers that agree")
    columns = "".join(f" {name:>10.10}" for name in [*scoreboard.tunings, "floor", "target"])
    print(f"{'workload':38}{columns}{'speed-up':>16}  peers")
    rows = []
    for row in scoreboard.rows(workloads):
        print(row, flush=True)
        rows.append(row)
    if options.json:
        report = {"device": scoreboard.device, "seed": options.seed, "rows": [asdict(row) for row in rows]}
        options.json.write_text(json.dumps(report | {"frame": frame}, indent=1) + "\n")
    return int(any(row.faults for row in rows))
