"""`goreplay check --run`: finds the storage in a real run, and offers an edit only if it pays.

`trial` directs the runs, which `launching` starts. In each, `child` runs the user's code with the
`probes` that `instrumenting` adds. After the first, `weighing` picks out the storage. `editing`
writes the edit, `replay_lines` says what to time, `comparing` compares two runs, and `answer`
puts the result in words.
"""

import signal
import sys
from pathlib import Path

from .. import patch, report
from ..source import CannotCheckError


def run(command: list[str], seconds: float | None, diff: bool) -> int:
    """Return the exit status."""
    from . import answer  # not in the program's own process, which imports this package too
    from .trial import Trial, pays

    # So that being told to stop still ends the program and removes its copy.
    previous = signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    try:
        _require_script(command)
        trial = Trial(command, seconds, _say)
        if not (trial.memory and trial.is_drawn):
            raise CannotCheckError(answer.nothing_found(trial))
        outcome = trial.best(trial.memory)
        is_offered = pays(trial.memory, outcome)
        paragraphs = answer.paragraphs(trial, trial.memory, outcome, diff)
        report.show(paragraphs, sys.stderr if diff else sys.stdout)
        if diff and is_offered:
            patch.show({trial.files[path].source: x for path, x in outcome.edits.items()})
        return 2 if diff and not is_offered else 0
    except CannotCheckError as error:
        _say(str(error))
        return 2
    except KeyboardInterrupt:
        return 130
    finally:
        signal.signal(signal.SIGTERM, previous)


def _require_script(command: list[str]) -> None:
    path = Path(command[0])
    if path.suffix.lower() == ".ipynb":
        raise CannotCheckError(
            "--run takes a script. Export the notebook with `jupyter nbconvert --to python`, "
            "or leave --run out to have it read"
        )
    if command[0] != "-m" and not path.is_file():
        problem = "is not a file" if path.exists() else "does not exist"
        raise CannotCheckError(f"{path} {problem}: name the script that you start training with")


def _say(text: str) -> None:
    report.show([f"goreplay check: {text}"], sys.stderr)
