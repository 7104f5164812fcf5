"""Says in words what a plan changes, what it leaves alone, and what to do next."""

import difflib
import os
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..._native import system
from . import patch
from .plan import Plan
from .source import Edit, Source


def paragraphs(plan: Plan) -> Iterator[str]:
    if plan.edited:
        heading = "Keep your code, and change only what it stores its steps in:"
        lines = (line for x in plan.edited for line in edit_lines(x.source, x.edits))
        yield "\n".join([heading, *lines])
    yield from remarks(plan)
    if plan.edited:
        yield _next_steps(plan)
    yield from _trees(plan)


def remarks(plan: Plan) -> Iterator[str]:
    """What a user must know even if they ask only for the patch."""
    for change in plan.changes:
        for line, text in sorted(change.left_alone + change.notes):
            yield _filled(f"{_shown(change.source.path)}, line {line}: {text}.")


def edit_lines(source: Source, edits: Iterable[Edit]) -> Iterator[str]:
    before, after = (
        [line.decode(source.encoding) for line in data.splitlines()]
        for data in (source.data, source.edited(edits))
    )
    for kind, start, end, new_start, new_end in difflib.SequenceMatcher(
        None, before, after, autojunk=False
    ).get_opcodes():
        if kind != "equal":
            yield f"  {_shown(source.path)}, line {start + 1}"
            yield from (f"    - {line.strip()}" for line in before[start:end])
            yield from (f"    + {line.strip()}" for line in after[new_start:new_end])


def _next_steps(plan: Plan) -> str:
    folder = patch.folder_to_apply_in([change.source.path for change in plan.edited])
    applying = system.patch_command(None if folder == Path.cwd() else str(folder))
    path = system.shell_word(str(plan.changes[0].source.path))
    verifying = system.with_variable("GOREPLAY_VERIFY", "1", "python your_program.py")
    return (
        "To make this edit:\n"
        f"    goreplay check --diff {path} | {applying}\n"
        "It comes from reading the code, and has not been run. To verify it, run your program\n"
        "once with the built-in kept beside each container. Any wrong read then raises:\n"
    ) + "\n".join(f"    {line}" for line in verifying)


def _trees(plan: Plan) -> Iterator[str]:
    for model in dict.fromkeys(tree.model for tree in plan.trees if tree.replacement):
        pairs = dict.fromkeys((x.name, x.replacement) for x in plan.trees if x.model == model)
        imports = ", ".join(ours if ours == name else f"{ours} as {name}" for name, ours in pairs)
        text = (
            f"Optional, and not in the patch: you use {' and '.join(name for name, _ in pairs)} "
            f"with the interface of {model}. If the code is that project's too, goreplay has the "
            "same in Go, which is faster. Its sums can differ from yours in the last bits, so a "
            "seeded run may change. In place of your own import or class, write:"
        )
        yield f"{_filled(text, indent='')}\n    from goreplay.compat.trees import {imports}"
    if others := dict.fromkeys(tree.name for tree in plan.trees if not tree.replacement):
        yield f"Keep your {' and '.join(others)}: none of goreplay's trees has that interface."


def _filled(text: str, indent: str = "  ") -> str:
    return textwrap.fill(
        text, 100, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def _shown(path: Path) -> str:
    return os.path.relpath(path) if path.absolute().is_relative_to(Path.cwd()) else str(path)
