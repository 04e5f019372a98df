"""Runs the `pycon` blocks of the manual, each page's in order. One that imports a missing framework is left out."""

import doctest
import importlib.util
import re

import pytest

from servers import ROOT

pytestmark = pytest.mark.remote

# Too large to install for the sake of one example each.
OPTIONAL = ["deeplab2", "paddle", "tensorflow"]


@pytest.mark.parametrize("page", ["engine.md", "migration.md", "python.md"])
def test_the_examples_print_what_the_page_says(client, monkeypatch, tmp_path, page):
    monkeypatch.setenv("AFTERMATH_SERVER", client.address)
    monkeypatch.chdir(tmp_path)
    missing = [name for name in OPTIONAL if not importlib.util.find_spec(name)]
    text = (ROOT / "docs" / page).read_text()
    runner, names = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS), {}
    for block in re.finditer(r"^```pycon\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if set(re.findall(r"^>>> (?:import|from) (\w+)", block[1], re.MULTILINE)).isdisjoint(missing):
            line = text.count("\n", 0, block.start(1))
            test = doctest.DocTestParser().get_doctest(block[1], names, page, page, line)
            runner.run(test, clear_globs=False)
            names = test.globs
    assert runner.tries > 0
    assert runner.failures == 0
