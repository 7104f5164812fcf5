"""Gathered rows as a list of Transitions, or as one batch of tensors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._base.devices import import_torch
from .._native.records import zipped
from .._records.columns import TensorColumn, concatenated
from .._records.rows import Gathered, Rows
from .._schema.arrays import readable

STATE, NEXT_STATE = 0, 2
FINAL = 1 << NEXT_STATE  # the bit of Gathered.absent that is set where next_state is None


class Transition(NamedTuple):
    """From goreplay.compat.replay_memory: one step. `next_state` is None at an episode's end."""

    state: Any
    action: Any
    next_state: Any
    reward: Any


@dataclass(eq=False)
class TransitionBatch:
    """A batch of Transitions, with the values of each field joined as by `torch.cat`."""

    state: Any
    action: Any
    next_state: Any
    """Zeros where a Transition has None."""
    reward: Any
    non_final_mask: Any
    """A bool for each Transition: False where its `next_state` is None."""


# Pickles name a class by its module, and should name the public one.
Transition.__module__ = TransitionBatch.__module__ = "goreplay.compat.replay_memory"


def as_list(rows: Rows, gathered: Gathered) -> list[Transition]:
    return zipped(Transition, rows.values(gathered))


def as_batch(rows: Rows, gathered: Gathered) -> TransitionBatch:
    tensor_columns = [x for x in rows.columns if isinstance(x, TensorColumn) and x.one_row]
    absent = gathered.absent
    if gathered.kept or len(tensor_columns) < 4 or absent.tobytes().strip(bytes([0, FINAL])):
        return joined(as_list(rows, gathered))
    found = zip(tensor_columns, gathered.arrays, strict=True)
    state, action, next_state, reward = (x.tensor(concatenated(array)) for x, array in found)
    mask = import_torch("sample_batch").from_numpy(np.logical_not(absent))
    if not next_state.is_cpu:
        mask = mask.to(next_state.device)
    return TransitionBatch(state, action, next_state, reward, mask)


def joined(transitions: Sequence[Transition]) -> TransitionBatch:
    """Build a batch value by value. This is slow, but also takes values kept by reference."""
    torch = import_torch("sample_batch")

    def row(value: Any) -> Any:
        tensor = torch.atleast_1d(torch.as_tensor(readable("a value", value, torch)))
        if tensor.shape[0] != 1:
            raise ValueError(
                f"the shape {tuple(tensor.shape)} lacks a leading axis of 1, so the batch would "
                "not have one row for each step. Push `value[None]`, or use `sample`"
            )
        return tensor

    def join(name: str, values: Sequence[Any]) -> Any:
        try:
            return torch.cat([row(value) for value in values])
        except (TypeError, ValueError, RuntimeError) as error:
            raise ValueError(f"sample_batch cannot join the values of {name}: {error}") from error

    states, actions, next_states, rewards = zip(*transitions, strict=True)
    state = join("state", states)
    mask = [value is not None for value in next_states]
    filled = [
        torch.zeros_like(torch.as_tensor(before)) if after is None else after
        for before, after in zip(states, next_states, strict=True)
    ]
    next_state = join("next_state", filled)
    non_final_mask = torch.tensor(mask, device=next_state.device)
    action, reward = join("action", actions), join("reward", rewards)
    return TransitionBatch(state, action, next_state, reward, non_final_mask)
