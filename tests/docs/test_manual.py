"""The manual's links lead somewhere, and the commands and code that it names exist."""

import ast
import re
import shlex
from pathlib import Path

import pytest
import typer

from onceward_services.cli.main import _application

ROOT = Path(__file__).parents[2]
PAGES = [
    *ROOT.glob("*.md"),
    *(page for folder in ("docs", "services", "tests") for page in (ROOT / folder).rglob("*.md")),
]
each_page = pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: str(page.relative_to(ROOT)))


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def links(page):
    for target in re.findall(r"\]\((?!http)([^)\s]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", prose(page), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_no_link_is_broken(page):
    assert [(path, to) for path, to in links(page) if not path.exists() or (to and to not in anchors(path))] == []


def test_the_index_has_every_page():
    index = ROOT / "docs/README.md"
    assert set((ROOT / "docs").rglob("*.md")) - {path for path, _ in links(index)} == {index}


def test_the_pages_that_messages_name_exist():
    sources = (file for folder in ("infra", "streams", "services") for file in (ROOT / folder).rglob("*.py"))
    named = {page for file in sources for page in re.findall(r"docs/[\w/-]+\.md", file.read_text())}
    assert named
    assert [page for page in named if not (ROOT / page).exists()] == []


def test_every_command_that_is_shown_parses():
    """tests/e2e/test_guides.py also runs those of the guides."""
    scripts = [script for page in PAGES for script in re.findall(r"```sh\n(.*?)```", page.read_text(), re.S)]
    lines = re.findall(r"^\s*onceward (.*)$", "".join(scripts).replace("\\\n", ""), re.M)
    assert lines
    for name, *arguments in (shlex.split(line, comments=True) for line in lines):
        typer.main.get_command(_application(name)).commands[name].make_context(name, arguments)


def test_the_reading_order_names_code_that_exists():
    stops = re.findall(r"`([\w.]+)` in `([\w/]+\.py)`", (ROOT / "docs/internals/reading-order.md").read_text())
    assert stops
    for name, path in stops:
        tree = ast.parse((ROOT / "services/onceward_services" / path).read_text())
        assert set(name.split(".")) <= {getattr(node, "name", None) for node in ast.walk(tree)}, (name, path)
