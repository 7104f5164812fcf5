"""Says in words what the runs showed: the answer first, then what it rests on."""

import ast
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ...._base.sizes import size_text
from ...._native import system
from .. import patch
from ..report import edit_lines, filled, shown
from ..source import CannotCheckError
from .comparing import Times
from .jobs import Line, Memory
from .trial import LEAST_SAVING, LEAST_SPEED_UP, SAVING_IF_SLOWER, Outcome, Trial, pays, saves

_TIMES = "\N{MULTIPLICATION SIGN}"


def nothing_found(trial: Trial) -> str:
    search = trial.search
    ran = f"the program {'ended after' if search.ended else 'ran for'} {search.seconds:.0f} s"
    if trial.memory:
        stored = f"{trial.memory.steps:,} steps in {_storage(trial, trial.memory)}"
        return f"{ran} and stored {stored}, but never sampled them. {_longer(trial)}."
    return (
        f"{ran}, and no list, deque or array grew as replay storage does. {_longer(trial)}. "
        "Storage that is on disk, in another process, or already goreplay's is not looked at."
    )


def _longer(trial: Trial) -> str:
    if trial.search.ended:
        return "Have it train for longer, through its own arguments"
    return "Give it longer with --seconds, or shorten its warm-up through its own arguments"


def paragraphs(trial: Trial, memory: Memory, outcome: Outcome, diff: bool) -> Iterator[str]:
    if not pays(memory, outcome):
        yield f"Leave this as it is: {_reason(trial, memory, outcome).rstrip('.')}."
        yield _basis(trial, memory, outcome)
        return
    assert outcome.times
    sizes = f"{size_text(memory.before)} {_sign('→', '->')} {size_text(outcome.option.after)}"
    at = f"at {memory.capacity:,} steps" if memory.assumed else "at capacity"
    speed = _speed(outcome.times)
    cost = f" (the run {outcome.times.change:.0%} longer)" * speed.endswith("slower")
    yield f"{sizes} {at}, replay {speed}{cost}, same {'samples' if outcome.repeats else 'reads'}"
    edits = {trial.files[path].source: x for path, x in outcome.edits.items()}
    if not diff:
        yield "\n".join(line for source in edits for line in edit_lines(source, edits[source]))
    yield _basis(trial, memory, outcome)
    yield from (filled(f"{_place(line)}: {text}.") for line, text in outcome.notes)
    if not diff:
        text, folder = patch.of(edits)
        with tempfile.NamedTemporaryFile(prefix="goreplay-", suffix=".patch", delete=False) as file:
            file.write(text)
        applying = system.patch_command(None if folder == Path.cwd() else str(folder))
        command = f"{applying} < {system.shell_word(file.name)}"
        yield f"Your files are unchanged. To make the edit:\n    {command}"


def _reason(trial: Trial, memory: Memory, outcome: Outcome) -> str:
    before, after, times = memory.before, outcome.option.after, outcome.times
    if outcome.obstacle:
        line, reason = outcome.obstacle
        return f"{reason} ({_place(line)})"
    if outcome.failure:
        return f"the edited program is not right, as {outcome.failure}"
    if outcome.edits and not times:
        raise CannotCheckError(f"the program sampled too seldom to be timed. {_longer(trial)}.")
    sizes = f"it takes {size_text(before)} at capacity, and would take {size_text(after)}"
    if not times:
        return f"{sizes}, with replay no faster"
    if saves(before, after):
        least = size_text(SAVING_IF_SLOWER)
        return f"{sizes}, but replay {_speed(times)} is not worth a saving of under {least}"
    return f"{sizes}, with replay {_speed(times)}"


def _basis(trial: Trial, memory: Memory, outcome: Outcome) -> str:
    capacity = (
        f"{memory.capacity:,}" + ", which is assumed, as the run showed none" * memory.assumed
    )
    text = f"The storage is {_storage(trial, memory)}."
    if memory.options:
        text += (
            f" The sizes are forecast from {memory.steps:,} entries, for a capacity of {capacity}."
        )
    if times := outcome.times:
        share = (
            f"{times.before / times.whole:.0%}" if times.before > times.whole / 100 else "under 1%"
        )
        text += f" Storing steps and making batches is now {share} of the run's time."
    if not pays(memory, outcome):
        if not (outcome.obstacle or outcome.failure):
            text += (
                f" An edit must halve the memory and save {size_text(LEAST_SAVING)}, or make "
                f"replay {LEAST_SPEED_UP}{_sign(_TIMES, 'x')} faster and take no more."
            )
    elif outcome.losses:
        text += f" The first {outcome.losses} losses were the same, bit for bit."
    elif not outcome.repeats:
        text += " Two runs of your program differ, so only the reads were compared, not the losses."
    if pays(memory, outcome) and memory.options[1].after < outcome.option.after / 2:
        compressed = size_text(memory.options[1].after)
        text += f" With compress=True it would take {compressed}, and more time."
    return filled(text, indent="")


def _storage(trial: Trial, memory: Memory) -> str:
    names = []
    for site in (part.site for part in memory.parts[:3]):
        source, code = trial.files[site.path]
        match code.statement(node := trial.files.node(site)):
            case ast.Assign([target]) | ast.AnnAssign(target):
                node = next((x for x in ast.walk(target) if code.assigned(x) is node), target)
        node = node.func if isinstance(node, ast.Call) else node
        names.append(f"`{' '.join(source.segment(node).split())[:60]}`")
    more = [f"{len(memory.parts) - 3} more"] * (len(memory.parts) > 3)
    return f"{' and '.join(dict.fromkeys(names + more))} ({_place(memory.parts[0].site.line)})"


def _place(line: Line) -> str:
    return f"{shown(line[0])}, line {line[1]}"


def _speed(times: Times) -> str:
    ratio = max(times.speed_up, 1 / times.speed_up)
    if ratio < 1.05:
        return "as fast as now"
    return f"{ratio:.1f}{_sign(_TIMES, 'x')} {'faster' if times.speed_up > 1 else 'slower'}"


def _sign(sign: str, plain: str) -> str:
    return sign if sign.encode(sys.stdout.encoding or "utf-8", "ignore") else plain
