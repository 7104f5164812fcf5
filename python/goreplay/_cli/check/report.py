"""Says in words what a plan changes, what it leaves alone, and what to do next."""

import io
import os
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TextIO

from ..._native import system
from ...testing._verdict import Verdict
from . import patch
from .allocations import Kind
from .code import Code
from .plan import Plan
from .sizes import SMALL
from .source import Edit, Source


def show(paragraphs: Iterable[str], file: TextIO) -> None:
    text, encoding = "\n\n".join(paragraphs), file.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=file, flush=True)


def paragraphs(plan: Plan, code: Code, verdicts: list[Verdict]) -> Iterator[str]:
    """The answer in one line, then what it rests on, and last the next step."""
    matched = [verdict for verdict in verdicts if not verdict.difference]
    names = {verdict.name for verdict in matched}
    owners = {owner for change in plan.changes for owner in change.owners}
    enough = bool(matched) and len(matched) == len(verdicts) and owners <= names
    source = plan.changes[0].source
    if matched:
        yield f"Change the import: goreplay has a class that matches {_listed(sorted(names))}."
        yield from (verdict.report() for verdict in matched)
    if not enough:
        if plan.edited:
            moved = _listed([str(x) for change in plan.edited for x in change.moved])
            answer = (
                f"{'Or keep' if matched else 'Keep'} your code, and move {moved} into goreplay:"
            )
            lines = (line for x in plan.edited for line in edit_lines(x.source, x.edits))
            yield "\n".join([answer, *lines])
        elif not matched:
            yield f"No edit: {shown(source.path)} has {no_edit(plan, code)}."
        yield from remarks(plan)
        yield from _trees(plan)
    for verdict in verdicts:
        if verdict.difference and verdict.comparable:
            yield f"Do not just change the import: {verdict.report()}"
    if plan.edited and not enough:
        yield _how_to_apply(plan)
    yield next_step(source.path)


def no_edit(plan: Plan, code: Code) -> str:
    if any(change.left_alone for change in plan.changes):
        return "no storage that a container can replace safely and with a gain"
    if any(name.partition(".")[0] == "goreplay" for name in code.imports.values()):
        return "no storage left to replace, and already imports goreplay"
    return "no replay storage that can be found by reading it"


def remarks(plan: Plan) -> Iterator[str]:
    """What a user must know even if they ask only for the patch."""
    for change in plan.changes:
        source = change.source
        for line, text in sorted(change.left_alone + change.notes):
            yield filled(f"{shown(source.path)}, {source.place(line)}: {text}.")
        for number, error in source.notebook.unread if source.notebook else ():
            yield filled(f"{shown(source.path)}, cell {number} is left out: {error}.")


def edit_lines(source: Source, edits: Iterable[Edit]) -> Iterator[str]:
    before, after = (
        io.StringIO(text, newline="").readlines()
        for text in (source.text, source.edited_text(edits))
    )
    for kind, start, end, new_start, new_end in patch.Matcher(None, before, after).get_opcodes():
        if kind != "equal":
            yield f"  {shown(source.path)}, {source.place(start + 1)}"
            yield from (f"    - {line.strip()}" for line in before[start:end])
            yield from (f"    + {line.strip()}" for line in after[new_start:new_end])


def cost(plan: Plan) -> str:
    text = (
        "This edit comes from reading the code, and has not been run. It may cost time, since each "
        "step that you read is made anew. It saves the most on images."
    )
    if any(x.kind is Kind.ARRAY for change in plan.edited for x in change.moved):
        text += f" An array whose rows have under {SMALL} bytes saves nothing."
    return filled(text, indent="")


def _how_to_apply(plan: Plan) -> str:
    folder = patch.folder_to_apply_in([change.source.path for change in plan.edited])
    applying = system.patch_command(None if folder == Path.cwd() else str(folder))
    source = plan.changes[0].source
    command = f"goreplay check --diff {system.shell_word(str(source.path))} | {applying}"
    if source.notebook:
        making = "To make it, change those cells, or close the notebook and run:"
        verifying = ["%env GOREPLAY_VERIFY=1    (in the first cell)"]
    else:
        making = "To make it:"
        verifying = system.with_variable("GOREPLAY_VERIFY", "1", "python your_program.py")
    why = "Then run once with the built-in kept beside each container, so that a wrong read raises:"
    return "\n".join([cost(plan), making, f"    {command}", why, *(f"    {x}" for x in verifying)])


def next_step(path: Path) -> str:
    exported = ", exported as a script" * (path.suffix.lower() == ".ipynb")
    text = (
        f"To measure, let goreplay run your program{exported}. It finds the storage by its weight, "
        "whatever it is called, includes the batch in the edit, verifies it, and offers it only if "
        "it pays:"
    )
    return f"{filled(text, indent='')}\n    goreplay check --run your_program.py [its arguments]"


def _listed(names: list[str]) -> str:
    *others, last = names = list(dict.fromkeys(names))
    if len(names) > 3:
        others, last = names[:2], f"{len(names) - 2} more"
    return f"{', '.join(others)} and {last}" if others else last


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
        yield f"{filled(text, indent='')}\n    from goreplay.compat.trees import {imports}"
    if others := dict.fromkeys(tree.name for tree in plan.trees if not tree.replacement):
        yield f"Keep your {' and '.join(others)}: none of goreplay's trees has that interface."


def filled(text: str, indent: str = "  ") -> str:
    return textwrap.fill(
        text, 100, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def shown(path: Path) -> str:
    return os.path.relpath(path) if path.absolute().is_relative_to(Path.cwd()) else str(path)
