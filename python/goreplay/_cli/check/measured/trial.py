"""Runs the program as it is and as edited, and decides whether the edit pays."""

import io
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from .. import patch
from ..source import CannotCheckError
from . import comparing, libraries
from .comparing import Times
from .editing import Editor, Edits, takes_turns
from .jobs import Job, Line, Memory, ObstacleError, Option, Result
from .launching import Program
from .project import Files
from .replay_lines import ReplayLines, reads

LEAST_SAVING, LEAST_SPEED_UP = 100e6, 1.5
# Replay that is this much slower needs a larger saving.
SLOWER, SAVING_IF_SLOWER = 1.3, 250e6
_UNNOTICED = 0.05  # a share of the whole run's time
_LONGEST, _TRAINING = 60, 5  # seconds of a run by default, and of training within it


@dataclass
class Outcome:
    """What one edit did."""

    option: Option
    edits: Edits = field(default_factory=dict)
    notes: list[tuple[Line, str]] = field(default_factory=list)
    times: Times | None = None
    obstacle: tuple[Line, str] | None = None  # why it cannot be made
    failure: str = ""  # why the edited program is not right
    losses: int = 0  # how many were compared, and were the same
    repeats: bool = True  # whether two runs of the original agree


def saves(before: float, after: float) -> bool:
    return after <= before / 2 and before - after >= LEAST_SAVING


def pays(memory: Memory, outcome: Outcome) -> bool:
    before, after = memory.before, outcome.option.after
    if outcome.failure or not outcome.times or after > before:
        return False
    if outcome.times.speed_up < 1 / SLOWER and before - after < SAVING_IF_SLOWER:
        return False
    return saves(before, after) or outcome.times.speed_up >= LEAST_SPEED_UP


class Trial:
    def __init__(
        self, command: list[str], seconds: float | None, say: Callable[[str], None]
    ) -> None:
        self.program, self.files, self.seconds, self.say = Program(command), Files(), seconds, say
        say("running the program, to find its storage")
        job = Job(seconds or _LONGEST, seconds or _TRAINING, searching=True)
        self.search = self.program.run(job, {})
        if self.search.error:
            error = f"the program failed, before any edit: {self.search.error}"
            if "allocate" in error:
                error += "\nLower its capacity for this check: the sizes grow in step with it."
            if misplaced := next((x for x in command if x in ("--diff", "--seconds")), None):
                error += f"\nIt was given {misplaced}. If that is ours, put it before the script."
            raise CannotCheckError(error)
        drawn = [x for x in self.search.memories if self._first_read(x) is not None]
        self.is_drawn = bool(drawn)
        self.memory = next(iter(drawn or self.search.memories), None)

    def _first_read(self, memory: Memory) -> float | None:
        if memory.parts[0].kind in libraries.KINDS:
            found = comparing.has_sampled(self.search)
            return max(self.search.seconds - _TRAINING, 0) if found else None
        uses = (pair for part in memory.parts for pair in part.uses.items())
        seconds = [at for x, at in uses if reads(self.files[x.path].code, self.files.node(x))]
        return max(seconds, default=None)

    def best(self, memory: Memory) -> Outcome:
        """The edit to offer if one pays, or else the one that came closest."""
        if takes_turns(self.files, memory.parts[0]):
            # One fills as the other empties, and a container keeps its memory until it is dropped.
            memory.options = [x._replace(after=2 * x.after) for x in memory.options]
        plain, compressed = memory.options or [Option(memory.before, False, False)] * 2
        # Only a list's reads can get quicker with no saving, by making the batch in one call.
        is_list = memory.parts[0].kind in ("deque", "list", "objects")
        least = compressed if compressed.after < 0.9 * plain.after else plain
        if memory.options and not (is_list or saves(memory.before, min(plain, compressed).after)):
            return Outcome(least)
        saving = plain.after - compressed.after
        worth = saves(memory.before, compressed.after) and (
            not saves(memory.before, plain.after)
            or (saves(plain.after, compressed.after) and saving >= SAVING_IF_SLOWER)
        )
        options = [compressed] * worth + [plain]
        self.editors = [Editor(self.files, memory, x, self.search) for x in options]
        try:
            for editor in self.editors:
                editor.write()
        except ObstacleError as error:
            return Outcome(options[0], obstacle=(error.line, str(error)))
        outcomes = list[Outcome]()
        for editor in self.editors:
            if saves(memory.before, editor.option.after) or is_list:
                outcomes.append(self._outcome(memory, editor))
                times = outcomes[-1].times
                is_cheap = times and (times.speed_up > 1 / SLOWER or times.change < _UNNOTICED)
                if is_cheap and pays(memory, outcomes[-1]):
                    break
        paying = [x for x in outcomes if pays(memory, x)]
        return paying[-1] if paying else outcomes[0]

    def _outcome(self, memory: Memory, editor: Editor) -> Outcome:
        for batch in [True] * bool(editor.batch) + [False]:
            outcome = Outcome(editor.option, editor.result(batch), sorted(set(editor.notes)))
            self._measure(memory, outcome)
            if not outcome.failure:
                break
            self.say(f"that edit is not right: {outcome.failure}")
        return outcome

    def _measure(self, memory: Memory, outcome: Outcome) -> None:
        before = self._original
        job, moved, texts = self._job_for(outcome.edits)
        self.say("timing the edited program" + ", with compress=True" * outcome.option.compress)
        after = self._compared(outcome, job, texts)
        if outcome.failure:
            return
        outcome.times = comparing.times(before, after, moved)
        if after.share_kept > 0.9:  # views, or the way that it is indexed, keep it at full size
            outcome.option = outcome.option._replace(after=memory.before)
        if pays(memory, outcome) and memory.parts[0].kind not in libraries.KINDS:
            self.say("verifying the edited program")
            self._compared(outcome, replace(job, verify=True), texts)

    def _compared(self, outcome: Outcome, job: Job, texts: Mapping[Path, bytes]) -> Result:
        result = self.program.run(job, texts)
        outcome.failure = result.error and f"it fails with {result.error}"
        counts = comparing.agreement(self._original, result)
        if not result.error and any(same < count for same, count in counts.values()):
            # A difference counts only where the original agrees with itself.
            own = comparing.agreement(self._original, self._repeated)
            batches = [x for key, x in own.items() if key != "losses"] or own.values()
            outcome.repeats = all(same == count for same, count in batches)
            for key, (same, count) in counts.items():
                repeated, compared = own.get(key, (0, 0))
                if same < min(count, repeated) and repeated == compared:
                    what = "loss" if key == "losses" else "batch"
                    outcome.failure = f"{what} number {same + 1} differs from the original's"
        same, count = counts.get("losses", (0, 0))
        outcome.losses = same * (same == count)
        return result

    @cached_property
    def _original(self) -> Result:
        self.say("timing the program as it is")
        result = self.program.run(self._job, {})
        if result.error:
            raise CannotCheckError(f"the program failed in its second run: {result.error}")
        return result

    @cached_property
    def _repeated(self) -> Result:
        self.say("running the program again, to see if it repeats itself")
        return self.program.run(self._job, {})

    @cached_property
    def _job(self) -> Job:
        assert self.memory
        parts = self.memory.parts
        uses = [use for part in parts if part.kind not in libraries.KINDS for use in part.uses]
        lines = ReplayLines(self.files, self.search.callers, uses)
        # What any of the edits changes is timed in every run.
        for editor in self.editors:
            for path, edits in [*editor.edits.items(), *editor.batch.items()]:
                source = self.files[path].source
                for edit in edits:
                    lines.add_edited(path, source.line_at(edit.start), source.line_at(edit.end))
        least = self.seconds or min(_LONGEST, (self._first_read(self.memory) or 0) + _TRAINING)
        # Imports can take much longer in one run than in another, so wait for the first loss.
        longest = self.seconds or (_LONGEST if self.search.digests else least)
        watched = {
            (x.site.path, n) for x in parts for n in range(x.site.span[0], x.site.span[2] + 1)
        }
        shown = lines.shown()
        return Job(longest, _TRAINING, least, timed=lines.timed, watched=watched, shown=shown)

    def _job_for(self, edits: Edits) -> tuple[Job, dict[Line, Line], dict[Path, bytes]]:
        """The same job with the edited files' line numbers, the lines that moved, and the files."""
        places = dict[Line, list[Line]]()
        for path in edits:
            places |= self._places(path, edits)

        def carried(lines: set[Line]) -> set[Line]:
            return {y for x in lines for y in places.get(x, [x])}

        job = self._job
        shown = {y: names for x, names in job.shown.items() for y in places.get(x, [x])[:1]}
        job = replace(job, timed=carried(job.timed), watched=carried(job.watched), shown=shown)
        texts = {path: self.files[path].source.edited(edits[path]) for path in edits}
        # Of several lines that became others, only the first is sure to run as often as before.
        firsts = {y[0]: x for x, y in reversed(places.items()) if y}
        return job, dict.fromkeys(places, (Path(), 0)) | {x: y for y, x in firsts.items()}, texts

    def _places(self, path: Path, edits: Edits) -> Iterator[tuple[Line, list[Line]]]:
        source = self.files[path].source
        old, new = (
            io.StringIO(text, newline="").readlines()
            for text in (source.text, source.edited_text(edits[path]))
        )
        for kind, start, end, new_start, new_end in patch.Matcher(None, old, new).get_opcodes():
            for at in range(start, end):
                is_paired = kind == "equal" or end - start == new_end - new_start
                lines = [new_start + at - start] if is_paired else range(new_start, new_end)
                yield (path, at + 1), [(path, x + 1) for x in lines]
