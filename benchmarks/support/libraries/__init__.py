"""Each library behind one interface, in each set-up that its documentation advises."""

import importlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..feeds import Step

ALPHA, BETA, GAMMA = 0.6, 0.4, 0.99
MODULES = {
    "goreplay": "goreplay",
    "cpprb": "cpprb",
    "Tianshou": "tianshou",
    "TorchRL": "torchrl",
    "Stable-Baselines3": "sb3",
}


class Task(NamedTuple):
    """What is asked of a buffer."""

    data: str
    capacity: int
    prioritized: bool = False
    envs: int = 1
    n_step: int = 1
    length: int = 0  # of the sequences to sample, if any


class Sampled(NamedTuple):
    """Arrays or tensors as the library returned them, or views of those."""

    obs: Any
    action: Any
    reward: Any
    next_obs: Any
    terminated: Any
    ids: Any = None
    weights: Any = None


class Adapter:
    """One library's buffer.

    `pack` turns a step into the format that the library's own collector produces, and `add` takes
    that. They are separate so that only `add` is timed.
    """

    tensors = False  # whether samples are tensors
    scaled = False  # whether sampled pixels are already float32 / 255
    # False if, near an episode's start or end, the set-up by design returns padding, a next_obs or
    # flags that differ from what it was fed.
    exact = True

    def __init__(self, task: Task, options: Sequence[str], example: Step) -> None:
        self.task = task

    def pack(self, step: Step) -> Any:
        return step

    def add(self, packed: Any) -> None:
        raise NotImplementedError

    def pack_vector(self, steps: Step) -> Any:
        return steps

    def add_vector(self, packed: Any) -> None:
        raise NotImplementedError

    def extend(self, steps: Step) -> None:
        """Add consecutive steps of one episode. This only fills, and is never timed."""
        for step in steps.rows():
            self.add(self.pack(step))

    def expect(self, size: int) -> None:
        """Samples will have this size from now on. A set-up that prefetches starts to."""

    def sample(self, size: int) -> Sampled:
        raise NotImplementedError

    def sample_sequences(self, size: int) -> Sampled:
        raise NotImplementedError

    def update(self, ids: Any, errors: Any) -> None:
        raise NotImplementedError


def library_of(setup: str) -> str:
    return setup.split(", ")[0]


def create(setup: str, task: Task, example: Step) -> Adapter:
    """Make the buffer of a set-up named "library, option, option", importing only that library."""
    library, *options = setup.split(", ")
    module = importlib.import_module(f"{__name__}.{MODULES[library]}")
    adapter: Adapter = module.Buffer(task, options, example)
    return adapter
