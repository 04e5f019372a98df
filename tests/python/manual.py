"""Runs the Python that the manual shows."""

import doctest
import importlib.util
import re

# Too large to install for the sake of one example each.
OPTIONAL = ["deeplab2", "paddle", "tensorflow"]


def python_blocks(page):
    """The `python` code under each heading that has any."""
    return {
        section.partition("\n")[0]: "".join(blocks)
        for section in re.split(r"^#+ ", page.read_text(), flags=re.MULTILINE)
        if (blocks := re.findall(r"^```python\n(.*?)^```", section, re.DOTALL | re.MULTILINE))
    }


def edited(code, pattern, replacement):
    changed, count = re.subn(pattern, replacement, code)
    assert count == 1
    return changed


def assert_sessions_print_as_shown(page):
    """Runs the `pycon` blocks in order. One that imports a missing framework is left out."""
    missing = [name for name in OPTIONAL if not importlib.util.find_spec(name)]
    text = page.read_text()
    runner, names = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS), {}
    for block in re.finditer(r"^```pycon\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if set(re.findall(r"^>>> (?:import|from) (\w+)", block[1], re.MULTILINE)).isdisjoint(missing):
            line = text.count("\n", 0, block.start(1))
            test = doctest.DocTestParser().get_doctest(block[1], names, page.name, page.name, line)
            runner.run(test, clear_globs=False)
            names = test.globs
    assert runner.tries > 0
    assert runner.failures == 0
