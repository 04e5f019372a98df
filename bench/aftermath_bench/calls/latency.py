import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

WARM_UP_CALLS = 5
FEWEST_CALLS = 20


@dataclass(frozen=True)
class Latency:
    p50_us: float
    p99_us: float
    calls_per_s: float
    profile: dict[str, float] = field(default_factory=dict)
    """Means, in microseconds unless the name says otherwise."""
    floors: dict[str, float] = field(default_factory=dict)
    """The medians of parts of the call, timed alone."""

    def beside(self, floors: dict[str, float]) -> "Latency":
        return replace(self, floors=self.floors | floors)

    def __str__(self) -> str:
        return f"{self.p50_us:.0f} / {self.p99_us:.0f}"


def measure(call: Callable[[], object], seconds: float) -> Latency:
    for _ in range(WARM_UP_CALLS):
        call()
    moments = [time.perf_counter()]
    while len(moments) <= FEWEST_CALLS or moments[-1] - moments[0] < seconds:
        call()
        moments.append(time.perf_counter())
    p50, p99 = np.percentile(np.diff(moments) * 1e6, [50, 99]).tolist()
    return Latency(p50, p99, (len(moments) - 1) / (moments[-1] - moments[0]))
