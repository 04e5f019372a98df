"""Draws what post-processing adds to a frame, from the table in the manual: python chart.py PAGE PICTURE"""

import re
import sys
from pathlib import Path

from matplotlib.figure import Figure

ENGINE, SERVICE, PEER = "#d95f02", "#f0b68b", "#4d5b6a"
SECTION = "## What post-processing adds to a frame"


def first_table(text: str) -> list[list[str]]:
    """Its heading and rows, as plain text."""
    heading, _, *rows = re.findall(r"(?:^\|.*\n)+", text, re.MULTILINE)[0].splitlines()
    return [[cell.strip() for cell in row.replace("`", "").strip("|").split("|")] for row in (heading, *rows)]


def colour(way: str) -> str:
    return ENGINE if way.startswith("Engine") else SERVICE if "service" in way else PEER


def main(page: str, picture: str) -> None:
    (title, *batches), *rows = first_table(Path(page).read_text().partition(SECTION)[2])
    ways = [row[0] for row in rows]
    figure = Figure(figsize=(9, 0.9 + 0.4 * len(rows)), layout="constrained")
    figure.suptitle(title, x=0.01, ha="left", weight="bold")
    for column, axes in enumerate(figure.subplots(1, len(batches), sharex=True, sharey=True)):
        figures = [row[column + 1] for row in rows]
        bars = axes.barh(ways, [float(text.replace(",", "")) for text in figures], color=list(map(colour, ways)))
        axes.bar_label(bars, figures, padding=3)
        axes.set_title(batches[column], loc="left", size=10)
        axes.set(xticks=[], xmargin=0.3, ylim=(len(rows) - 0.5, -0.5))
        axes.tick_params(left=False)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(picture, dpi=150)


if __name__ == "__main__":
    main(*sys.argv[1:])
