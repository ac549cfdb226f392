"""The manual's links."""

import re

import pytest

from harness import ROOT

INDEX = ROOT / "docs/README.md"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links(page):
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / file).resolve() if file else page, anchor) for file, anchor in found]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    assert not [(to, anchor) for to, anchor in links(page) if not to.exists() or (anchor and anchor not in anchors(to))]


def test_the_readme_leads_to_the_index_and_that_to_every_page():
    assert INDEX in dict(links(PAGES[0]))
    assert not set(PAGES[1:]) - {INDEX, *dict(links(INDEX))}
