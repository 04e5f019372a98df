"""Whether a figure meets its target."""

# Machines of one kind differ by about this much, so a figure this close to its target meets it.
TOLERANCE = 0.1


def meets_time(microseconds: float, target: float) -> bool:
    return microseconds <= target * (1 + TOLERANCE)


def meets_rate(per_second: float, target: float) -> bool:
    return per_second >= target * (1 - TOLERANCE)


def verdict(met: bool) -> str:
    return "met" if met else "missed"
