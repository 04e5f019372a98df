"""The manual's Python examples work, and its links lead somewhere."""

import re

import numpy as np
import pytest

from manual import assert_sessions_print_as_shown, python_blocks
from servers import ROOT

pytestmark = pytest.mark.remote

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "bench/README.md", *sorted(ROOT.glob("docs/**/*.md"))]


@pytest.mark.parametrize("page", [page for page in PAGES if "```pycon" in page.read_text()], ids=lambda page: page.name)
def test_the_examples_print_what_the_page_says(client, monkeypatch, tmp_path, page):
    monkeypatch.setenv("AFTERMATH_SERVER", client.address)
    monkeypatch.chdir(tmp_path)
    assert_sessions_print_as_shown(page)


def test_the_first_example_gives_boxes_in_the_photos_pixels():
    head = np.zeros((1, 84, 8400), np.float32)
    head[0, :5, 0] = 320, 320, 100, 60, 0.75
    exec(python_blocks(ROOT / "README.md")["Aftermath"], names := {"head": head})
    assert names["found"].boxes.tolist() == [[810, 450, 1110, 630]]


def anchors(page):
    """As GitHub names the headings."""
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    def is_broken(target, anchor):
        return not target.exists() or (anchor and anchor not in anchors(target))

    broken = [
        f"{page.name}: {path}#{anchor}"
        for page in PAGES
        for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text())
        if is_broken(page.parent / path if path else page, anchor)
    ]
    assert not broken
