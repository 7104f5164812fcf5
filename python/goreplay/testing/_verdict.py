"""Judges one class: first which known faults it has, then whether all else matches."""

import inspect
import random
from dataclasses import dataclass, field, replace

from ..compat._checkpoints import Checkpointed
from . import _defaults, _interface
from ._outcomes import mismatch
from ._play import Difference, first_difference, play
from ._scenario import Family, Fault, raised

SCENARIOS = 40


@dataclass
class Verdict:
    family: Family
    name: str
    faults: list[Fault] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    difference: str | None = None
    comparable: bool = True  # if not, `difference` says why the class is no copy of the original
    operations: int = 0

    def report(self) -> str:
        family = self.family
        if self.difference:
            verb = "differs from" if self.comparable else "cannot be compared with"
            lines = [f"{self.name} {verb} {family.path}.{family.name}.", self.difference]
        else:
            alias = "" if self.name == family.name else f" as {self.name}"
            but = ", but for the known faults below" if self.faults else ""
            lines = [
                f"{self.name} matches in {self.operations} seeded operations{but}. Write:",
                f"    from {family.path} import {family.name}{alias}",
                *([family.advice] if family.advice else []),
            ]
        lines += [f"  Known fault, which goreplay corrects: {fault.text}" for fault in self.faults]
        return "\n".join(lines + [f"  Note: {note}" for note in self.notes])


def judge(family: Family, theirs: type, ours: type) -> Verdict:
    if reason := _interface.misfit(family, theirs):
        return Verdict(family, theirs.__name__, difference=reason, comparable=False)
    verdict = Verdict(family, theirs.__name__)
    if extra := [name for name in dir(theirs) if name[0] != "_" and _only_in(theirs, ours, name)]:
        verdict.notes.append(f"goreplay's class has no method {', '.join(extra)}.")
    if own := [name for name in ("save", "load") if _is_their_own(theirs, name)]:
        verdict.notes.append(f"goreplay's class has a different {' and '.join(own)}.")
    if extra := _defaults.only_theirs(theirs, ours):
        verdict.notes.append(f"goreplay's class takes no {', '.join(extra)}.")
    found = (
        _find_faults(verdict, theirs, ours)
        or _compare(verdict, theirs, ours)
        or _absolute_errors(verdict, theirs, ours)
    )
    verdict.difference = str(found) if found else _defaults.changed(theirs, ours)
    return verdict


def _is_their_own(theirs: type, name: str) -> bool:
    return any(name in vars(base) for base in theirs.__mro__ if base is not Checkpointed)


def _only_in(theirs: type, ours: type, name: str) -> bool:
    return inspect.isroutine(getattr(theirs, name, None)) and not hasattr(ours, name)


def _find_faults(verdict: Verdict, theirs: type, ours: type) -> Difference | None:
    """Record each known fault that the copy has. Return any other difference that a probe finds."""
    for fault in verdict.family.faults:
        for probe in fault.probes:
            found = first_difference(theirs, ours, probe.scenario)
            if found is None:
                continue
            if found.at < len(probe.scenario.ops):
                return found
            if fault.refused and raised(found.theirs) and raised(found.ours):
                continue  # the copy corrects the fault too, and may choose its own error type
            corrected = found.ours.leaves or (fault.refused and raised(found.ours))
            known = corrected and probe.symptom(found.theirs)
            if known and fault.imitate:
                known = not first_difference(theirs, fault.imitate(ours), probe.scenario)
            if not known:
                note = "here yours is like neither goreplay nor the original, in which"
                verdict.notes.append(f"{note} {fault.text}")
                return found
            verdict.faults.append(fault)
            break
    return None


def _compare(verdict: Verdict, theirs: type, ours: type) -> Difference | None:
    for fault in verdict.faults:
        ours = fault.imitate(ours) if fault.imitate else ours
    parameters = _defaults.parameters(theirs)
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    for seed in range(SCENARIOS):
        scenario = verdict.family.scenario(random.Random(seed), verdict.faults)
        if scenario.needs and not (takes_any or scenario.needs in parameters):
            note = f"yours takes no {scenario.needs}, so that was not compared."
            verdict.notes += [] if note in verdict.notes else [note]
        elif found := first_difference(theirs, ours, scenario):
            return found
        else:
            verdict.operations += len(scenario.ops) + 1
    return None


def _absolute_errors(verdict: Verdict, theirs: type, ours: type) -> Difference | None:
    """Catch a copy that takes abs() of TD errors: its callers may pass negative ones.

    goreplay refuses those. They break the originals too, so other copies are not tested on them.
    """
    for positive, negative in zip(*map(verdict.family.signed, (1, -1)), strict=True):
        ops = [replace(op, may_hang=True) for op in negative.ops]
        pairs = zip(play(theirs, positive), play(theirs, replace(negative, ops=ops)), strict=False)
        if any(mismatch(one, other, may_raise=False) for one, other in pairs):
            continue
        if found := first_difference(theirs, ours, negative):
            verdict.notes.append(
                "yours takes the absolute value of an error, and goreplay refuses a negative one. "
                "Take it before the call."
            )
            return found
    return None
