"""`goreplay check`: how to move a file's replay memory to goreplay.

There are two ways. A class that is still a copy of a known original can be replaced whole, and
`compare` runs it beside its replacement. Any other class stays, and only its storage is replaced:
`plan` finds that edit in the syntax tree, without running anything.
"""

import sys
from pathlib import Path

from ...testing._verdict import Verdict
from . import compare, patch, plan, report
from .code import Code
from .source import CannotCheckError, Source


def run(path: Path, diff: bool) -> int:
    """Return the exit status."""
    try:
        source = Source(path)
        code = Code(source.tree)
        found = plan.make(source, code)
        return _print_patch(path, code, found) if diff else _print_report(path, code, found)
    except CannotCheckError as error:
        print(f"goreplay check: {error}", file=sys.stderr)
        return 2


def _print_patch(path: Path, code: Code, found: plan.Plan) -> int:
    for remark in report.remarks(found):
        print(remark, file=sys.stderr)
    if not found.edited:
        raise CannotCheckError(f"{path} has {_no_edit(code, found)}")
    folder = patch.folder_to_apply_in([change.source.path for change in found.edited])
    if folder != Path.cwd():
        print(f"goreplay check: apply this patch in {folder}", file=sys.stderr)
    patches = [
        patch.unified(x.source.path, folder, x.source.data, x.source.edited(x.edits))
        for x in found.edited
    ]
    # As bytes, since the patch must have the file's own encoding and line endings.
    sys.stdout.flush()
    sys.stdout.buffer.write(b"".join(patches))
    sys.stdout.buffer.flush()
    return 0


def _print_report(path: Path, code: Code, found: plan.Plan) -> int:
    verdicts, failure, printed = list[Verdict](), None, False

    def show(paragraph: str) -> None:
        nonlocal printed
        encoding = sys.stdout.encoding or "utf-8"
        text = paragraph.encode(encoding, "backslashreplace").decode(encoding)
        print("\n" * printed + text, flush=True)
        printed = True

    try:
        for verdict in compare.verdicts(path, code):
            verdicts.append(verdict)
            show(verdict.report())
    except CannotCheckError as error:  # the edit does not depend on this, so print it first
        failure = error
    matched = {verdict.name for verdict in verdicts if not verdict.difference}
    owners = {owner for change in found.changes for owner in change.owners}
    if not matched or len(matched) < len(verdicts) or owners - matched:
        for paragraph in report.paragraphs(found):
            show(paragraph)
        if verdicts and not found.edited:
            show(f"There is no edit to offer: {path} has {_no_edit(code, found)}.")
    differs = any(verdict.difference and verdict.comparable for verdict in verdicts)
    if failure is not None:
        raise failure
    if not verdicts:
        rest = ", so nothing was compared" if found.edited else f", and {_no_edit(code, found)}"
        raise CannotCheckError(f"{path} defines no class that goreplay knows{rest}")
    return 1 if differs else 0 if len(matched) == len(verdicts) else 2


def _no_edit(code: Code, found: plan.Plan) -> str:
    if any(change.left_alone for change in found.changes):
        return "no storage that a container can safely replace"
    if any(name.partition(".")[0] == "goreplay" for name in code.imports.values()):
        return "no storage left to replace: it already imports goreplay"
    return (
        "no replay storage that goreplay recognises: a deque, list or array that steps or "
        "observations are put into, and that is read at random"
    )
