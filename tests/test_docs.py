"""Every page's code runs, its commands exist, and links lead somewhere."""

import re
import shlex

import pytest

from goreplay import _cli
from goreplay._cli.check import measured
from support import manual
from support.manual import BLOCKS, PAGES, PYTHON, ROOT

COMMANDS = [
    pytest.param(shlex.split(command, comments=True), id=str(block))
    for block in BLOCKS
    if block.language in ("sh", "console")
    for line in block.code.replace("\\\n", "").splitlines()
    if block.language == "sh" or line.startswith("$ ")
    for command in re.split(r" \| | && ", re.sub(r"^\$ |(^| )#.*", "", line))
    if command.strip()
]


def test_each_block_names_a_known_language():
    """Otherwise a block marked `py`, or not at all, would never run."""
    known = {"python", "sh", "console", "yaml", "text", "diff"}
    assert [str(block) for block in BLOCKS if block.language not in known] == []
    assert [page.name for page in PAGES if "```" in prose(page)] == []


@pytest.mark.usefixtures("one_thread")
@pytest.mark.filterwarnings("ignore::DeprecationWarning:(?!goreplay)")
@pytest.mark.parametrize("page", sorted({block.page for block in PYTHON}), ids=lambda p: p.name)
def test_the_python_of_a_page_runs(page, monkeypatch):
    monkeypatch.delenv("MINARI_DATASETS_PATH", raising=False)
    manual.run(page)


def test_the_readmes_first_example_needs_only_numpy():
    """.ci/bare-install runs it where nothing else is installed."""
    first = next(block for block in PYTHON if block.page.name == "README.md")
    assert not manual.NEEDS.keys() & first.imports


@pytest.mark.parametrize("words", COMMANDS)
def test_a_command_is_understood(words, monkeypatch):
    program, *arguments = words
    if program == "goreplay":
        for command in (_cli.check, measured, _cli.inspect):
            monkeypatch.setattr(command, "run", lambda *_: "understood")
        assert _cli.main(arguments) == "understood"
    if program == "make":
        assert {word for word in arguments if "=" not in word} <= make_targets()
    folders = r"(\./)?(benchmarks|examples|goreplay|tests)/"
    assert [x for x in words if re.match(folders, x) and not (ROOT / x.rstrip(".")).exists()] == []


def make_targets():
    rules = re.findall(r"(?m)^([a-z][\w\- ]*):", (ROOT / "Makefile").read_text(encoding="utf-8"))
    extras = re.findall(r"(?m)^(\w+) = \[", (ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    return {*" ".join(rules).split(), *(f"install-{extra}" for extra in extras)}


def prose(page):
    return manual.FENCED.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """The anchors that GitHub gives a page's headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_nowhere(folder, link):
    path, _, anchor = link.partition("#")
    return not (folder / path).exists() or (anchor and anchor not in anchors(folder / path))


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_what_a_page_refers_to_exists(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)", prose(page))
    links = [page.name + link if link.startswith("#") else link for link in links]
    assert [link for link in links if leads_nowhere(page.parent, link)] == []
    assert set(re.findall(r"`make ([\w-]+)", prose(page))) <= make_targets()


def test_the_pages_that_the_source_names_exist():
    links = [
        (path.name, link)
        for folder in ("benchmarks", "examples", "goreplay", "pybuild", "python", "tests")
        for path in (ROOT / folder).rglob("*")
        if path.suffix in (".py", ".go", ".c", ".h")
        for link in re.findall(
            r"\b(?:docs/[\w/]+|README|CONTRIBUTING|CHANGELOG)\.md(?:#[\w-]+)?",
            path.read_text(encoding="utf-8"),
        )
    ]
    assert links
    assert [(name, link) for name, link in links if leads_nowhere(ROOT, link)] == []
