"""Draws what `aftermath-bench --json RESULTS` wrote: python chart.py RESULTS PICTURE"""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

OURS, PEER, LINE = "#d95f02", "#4d5b6a", "#c9ced4"
PEERS = {"paddle": "Paddle", "deeplab2": "DeepLab2", "opencv": "OpenCV", "mxnet": "MXNet", "upstream": "the original"}


def main(results: str, picture: str) -> None:
    report = json.loads(Path(results).read_text())
    rows = [row for row in report["rows"] if row["peers_us"]]
    figure = Figure(figsize=(9, 0.8 + 0.24 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for place, row in enumerate(rows):
        ours, peer = row["ours_us"]["ours"], min(row["peers_us"], key=row["peers_us"].get)
        theirs = row["peers_us"][peer]
        axes.plot([ours, theirs], [place, place], color=LINE, zorder=1)
        axes.scatter(ours, place, color=OURS, label=None if place else "Aftermath")
        axes.scatter(theirs, place, color=PEER, marker="s", s=24, label=None if place else "Fastest peer in the run")
        axes.text(theirs * 1.12, place, f"{theirs / ours:.1f}x {PEERS.get(peer, 'PyTorch')}", va="center", size=9)
    axes.set_yticks(range(len(rows)), [row["workload"] for row in rows], size=9)
    axes.set(xscale="log", xlim=(8, 12_000), ylim=(len(rows) - 0.3, -0.7))
    axes.set_xlabel(f"Microseconds on an {report['device']}, logarithmic")
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(picture, dpi=100)


if __name__ == "__main__":
    main(*sys.argv[1:])
