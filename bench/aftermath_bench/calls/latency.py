"""Timing calls: on their own, or as what they add to a frame."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from aftermath_bench import timing
from aftermath_bench.case import Array

WARM_UP_CALLS = 5
FEWEST_CALLS = 20
TURNS = 5
WARM_UP_FRAMES = 20
# A process that takes the GPU back from another pays for that in its next frame. So frames with and without
# post-processing alternate in blocks, not one by one, and the first frames of a block are not timed.
# aftermath-calls does the same.
SETTLING_FRAMES = 2
TIMED_FRAMES = 8
FEWEST_ROUNDS = 6


@dataclass(frozen=True)
class Latency:
    p50_us: float
    p99_us: float
    calls_per_s: float
    profile: dict[str, float] = field(default_factory=dict)
    """Means, in microseconds unless the name says otherwise."""
    floors: dict[str, float] = field(default_factory=dict)
    """Parts of the call, timed alone: medians unless the name says otherwise."""
    model_us: float | None = None
    """The median of the model that ran before each call. If there was one, the times are what the call adds to it."""

    def beside(self, floors: dict[str, float]) -> "Latency":
        return replace(self, floors=self.floors | floors)

    def made_of(self, means: dict[str, float]) -> "Latency":
        return replace(self, profile=self.profile | means)

    def __str__(self) -> str:
        return f"{'' if self.model_us is None else 'adds '}{self.p50_us:.0f} / {self.p99_us:.0f}"


def measure(call: Callable[[], object], seconds: float) -> Latency:
    return _summarise(_sample(call, seconds, FEWEST_CALLS))


def measure_in_turns(calls: Sequence[Callable[[], object]], seconds: float) -> list[Latency]:
    """Each for so long in all, so that a drift in the machine's speed touches them alike."""
    turns = [[_sample(call, seconds / TURNS, FEWEST_CALLS // TURNS) for call in calls] for _ in range(TURNS)]
    return [_summarise(np.concatenate(samples)) for samples in zip(*turns, strict=True)]


def measure_added(
    frame: Callable[[], object], model: Callable[[], object], seconds: float, fewest_rounds: int = FEWEST_ROUNDS
) -> Latency:
    """What a whole frame takes beyond the model alone. Each is sampled for about `seconds`."""
    for _ in range(WARM_UP_FRAMES):
        frame()
    alone, frames = [_block(model)], list[Array]()
    end = time.perf_counter() + 2 * seconds
    while len(frames) < fewest_rounds or time.perf_counter() < end:
        frames.append(_block(frame))
        alone.append(_block(model))
    return summarise_added(np.array(frames), np.array(alone))


def summarise_added(frames_us: Array, alone_us: Array) -> Latency:
    """Each has a row for each block, and block i of `frames_us` ran between blocks i and i + 1 of `alone_us`.

    A frame is compared with the model on either side of it, so a drift in the GPU's clocks cancels.
    """
    medians = np.median(alone_us, axis=1, keepdims=True)
    p50, p99 = np.percentile(frames_us - (medians[:-1] + medians[1:]) / 2, [50, 99]).tolist()
    return Latency(p50, p99, 1e6 / float(frames_us.mean()), model_us=float(np.median(alone_us)))


def _block(step: Callable[[], object]) -> Array:
    return np.array([timing.once(step) for _ in range(SETTLING_FRAMES + TIMED_FRAMES)][SETTLING_FRAMES:])


def _sample(call: Callable[[], object], seconds: float, fewest: int) -> Array:
    for _ in range(WARM_UP_CALLS):
        call()
    moments = [time.perf_counter()]
    while len(moments) <= fewest or moments[-1] - moments[0] < seconds:
        call()
        moments.append(time.perf_counter())
    return np.diff(moments)


def _summarise(seconds: Array) -> Latency:
    p50, p99 = np.percentile(seconds * 1e6, [50, 99]).tolist()
    return Latency(p50, p99, 1 / float(seconds.mean()))
