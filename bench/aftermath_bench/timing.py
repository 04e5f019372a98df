"""Medians of repeated timings, in microseconds."""

import statistics
import time
from collections.abc import Callable

MOST_SAMPLES = 51
FEWEST_SAMPLES = 3
BUDGET_US = 100_000


def median(sample: Callable[[], float]) -> float:
    """The caller has run the work once already, to warm it up."""
    samples: list[float] = []
    while len(samples) < FEWEST_SAMPLES or (len(samples) < MOST_SAMPLES and sum(samples) < BUDGET_US):
        samples.append(sample())
    return statistics.median(samples)


def once(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1e6


def wall(work: Callable[[], object]) -> float:
    return median(lambda: once(work))
