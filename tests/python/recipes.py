"""Runs the recipes of docs/models.md as they are printed there."""

import pytest

from manual import python_blocks
from servers import ROOT

RECIPES = python_blocks(ROOT / "docs/models.md")
SIZES = [(360, 640), (320, 240)]


def recipe(*headings):
    """Gives the test the `code` under each of these headings in turn."""
    return pytest.mark.parametrize("code", [pytest.param(RECIPES[heading], id=heading) for heading in headings])


def run(code, engine, **variables):
    exec(code, names := variables | {"engine": engine})
    return names["results"]
