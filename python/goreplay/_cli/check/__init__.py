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
        print(f"goreplay check: {error}\n{report.next_step(path)}", file=sys.stderr)
        return 2


def _print_patch(path: Path, code: Code, found: plan.Plan) -> int:
    for remark in report.remarks(found):
        print(remark, file=sys.stderr)
    if not found.edited:
        raise CannotCheckError(f"{path} has {report.no_edit(found, code)}")
    patch.show({x.source: x.edits for x in found.edited})
    print(report.cost(found), report.next_step(path), sep="\n", file=sys.stderr)
    return 0


def _print_report(path: Path, code: Code, found: plan.Plan) -> int:
    verdicts, failure = list[Verdict](), None
    try:
        for verdict in compare.verdicts(path, code):
            verdicts.append(verdict)
    except CannotCheckError as error:  # the edit does not depend on this, so print it first
        failure = error
    if failure and not (verdicts or any(x.owners for x in found.changes)):
        raise failure
    report.show(report.paragraphs(found, code, verdicts), sys.stdout)
    if failure:
        print(f"goreplay check: {failure}", file=sys.stderr)
        return 2
    if any(verdict.difference and verdict.comparable for verdict in verdicts):
        return 1
    return 0 if verdicts and not any(verdict.difference for verdict in verdicts) else 2
