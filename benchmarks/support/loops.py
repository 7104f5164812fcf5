"""The replay calls of one training step, as users write them, on each kind of data."""

import collections
import itertools
import random
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

import goreplay

from . import play
from .harness import Contender, Fed

Item = tuple[Any, ...]
BUILT_IN = {"deque": collections.deque, "List": list}
APPENDS = 4


class Transition(NamedTuple):
    state: Any
    action: Any
    next_state: Any
    reward: Any


def array_steps() -> Iterator[Item]:
    """Eight floats that never repeat, with Python's numbers for the rest."""
    rng = np.random.default_rng(0)
    state = rng.random(8, np.float32)
    for number in itertools.count():
        after = rng.random(8, np.float32)
        yield state, number % 4, float(after[0]), after, number % 200 == 199
        state = after


def tensor_steps() -> Iterator[Item]:
    """As the PyTorch tutorial stores them: four tensors, with None after an episode's last step."""
    import torch

    state = torch.rand(1, 8)
    for number in itertools.count():
        after = torch.rand(1, 8)
        next_state = None if random.random() < 0.05 else after
        yield Transition(state, torch.tensor([[number % 4]]), next_state, torch.rand(1))
        state = after


def atari_steps(dtype: str = "uint8") -> Iterator[Item]:
    """Real play. As in a training loop, a step's next state is the next step's state."""
    for game in play.endless_games():
        copies = (x.copy() if dtype == "uint8" else x / np.float32(255) for x in play.stacks(game))
        for state, after in itertools.pairwise(copies):
            yield state, 1, 0.0, after, False


def atari_tensor_steps() -> Iterator[Item]:
    import torch

    for game in play.endless_games():
        states = (torch.from_numpy(x[None] / np.float32(255)) for x in play.stacks(game))
        for state, after in itertools.pairwise(states):
            yield Transition(state, torch.tensor([[1]]), after, torch.zeros(1))


STEPS: dict[str, Callable[[], Iterator[Item]]] = {
    "arrays": array_steps,
    "tensors": tensor_steps,
    "Atari": atari_steps,
    "Atari, float32": lambda: atari_steps("float32"),
    "Atari tensors": atari_tensor_steps,
}


def join_arrays(items: list[Item]) -> object:
    return [np.stack(values) for values in zip(*items, strict=False)]


def join_tensors(items: list[Item]) -> object:
    import torch

    batch = Transition(*zip(*items, strict=False))
    mask = torch.tensor([state is not None for state in batch.next_state])
    next_states = torch.cat([state for state in batch.next_state if state is not None])
    return *map(torch.cat, (batch.state, batch.action, batch.reward)), next_states, mask


class Columns:
    """The least that any store must do to give items: it keeps whole arrays, and checks nothing."""

    def __init__(self, items: list[Item]) -> None:
        self.size, self.oldest = len(items), itertools.cycle(range(len(items)))
        self.kind = type(items[0])
        self.torch: Any = __import__("torch") if self.kind is Transition else None
        whole = next(item for item in items if all(value is not None for value in item))
        self.arrays = [np.zeros((self.size, *np.shape(x)), np.asarray(x).dtype) for x in whole]
        for item in items:
            self.append(item)

    def append(self, item: Item) -> None:
        row = next(self.oldest)
        for array, value in zip(self.arrays, item, strict=False):
            if value is not None:
                array[row] = value.numpy() if self.torch else value

    def values(self, rows: Any) -> Any:
        if self.torch:  # no call of torch makes tensors sooner
            joined = self.torch.from_numpy(rows.reshape(-1, *rows.shape[2:]))
            return joined.unsafe_split_with_sizes([1] * len(rows))
        return rows if rows.ndim > 1 else rows.tolist()

    def sample(self, count: int) -> list[Item]:
        rows = np.array(random.sample(range(self.size), count))
        items = zip(*[self.values(array.take(rows, 0)) for array in self.arrays], strict=False)
        return list(map(tuple.__new__, itertools.repeat(self.kind), items) if self.torch else items)


def training_loop(side: str, kind: str, data: str, size: int, batch: int) -> Contender:
    """`side` is "built-in", "goreplay" or "bare". Each timed step stores new items, and samples."""
    random.seed(0)
    steps, oldest = STEPS[data](), itertools.cycle(range(size))
    first = itertools.islice(steps, size)
    memory: Any
    if side == "bare":
        memory = Columns(list(first))
    else:
        make = BUILT_IN[kind] if side == "built-in" else getattr(goreplay, kind)
        memory = make(first, size) if kind == "deque" else make(first)
    of_tensors, is_ring = "tensors" in data, kind == "List" and side != "bare"
    join = join_tensors if of_tensors else join_arrays
    function = __import__("torch").cat if of_tensors else np.stack
    optional = "next_state" if of_tensors else ()

    def store(new: list[Item]) -> None:
        for step in new:
            if is_ring:  # a full list is overwritten in a circle
                memory[next(oldest)] = step
            else:
                memory.append(step)

    def new_steps() -> list[Item]:
        return list(itertools.islice(steps, APPENDS))

    def timed(draw: Callable[[], object]) -> Fed:
        def step(new: list[Item]) -> object:
            store(new)
            return draw()

        return Fed(new_steps, step)

    draws = {
        "import": lambda: join(random.sample(memory, batch)),
        "list": lambda: join(memory.sample(batch)),
        "batch": lambda: memory.sample(batch, function, optional=optional),
        "index": lambda: join([memory[at] for at in random.sample(range(size), batch)]),
    }
    names = {"built-in": ["import", "index"], "bare": ["list"]}.get(side, list(draws))
    appending = {"append": Fed(new_steps, store, APPENDS)}
    return Contender({name: timed(draws[name]) for name in names} | appending)


def whole_passes(side: str, data: str, size: int) -> Contender:
    """Calls that visit every item of a list, timed for each item."""
    make: Any = list if side == "built-in" else goreplay.List
    memory, reward = make(itertools.islice(STEPS[data](), size)), 3 if "tensors" in data else 2
    passes = {
        "a loop": lambda _: sum(float(item[reward]) for item in memory),
        "`sort`": lambda _: memory.sort(key=lambda item: float(item[reward])),
    }
    return Contender({name: Fed(memory.reverse, run, size) for name, run in passes.items()})
