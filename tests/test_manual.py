"""The manual's links, and the references to its pages from source files."""

import re

import pytest

from monitor.core.paths import PROJECT_ROOT

PAGES = sorted([*PROJECT_ROOT.glob("*.md"), *PROJECT_ROOT.glob("docs/**/*.md")])


def read_prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def list_anchors(page):
    headings = re.findall(r"^#+ (.+)$", read_prose(page), flags=re.MULTILINE)
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(PROJECT_ROOT).as_posix())
def test_relative_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", read_prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in list_anchors(target), f"{path}#{anchor}"


def test_readme_links_to_every_page():
    paths = [page.relative_to(PROJECT_ROOT).as_posix() for page in PAGES if page.parent != PROJECT_ROOT]
    assert [path for path in paths if f"({path})" not in read_prose(PROJECT_ROOT / "README.md")] == []


def test_source_files_refer_to_existing_pages():
    patterns = ["monitor/**/*.py", "pages/*.py", "benchmarks/**/*.py", "tests/**/*.py", "deploy/*", "pyproject.toml"]
    missing = [
        (source, reference)
        for pattern in patterns
        for source in PROJECT_ROOT.glob(pattern)
        for reference in re.findall(r"docs/[\w/-]+\.md", source.read_text(encoding="utf-8"))
        if not (PROJECT_ROOT / reference).exists()
    ]
    assert missing == []
