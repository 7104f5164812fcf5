"""Works out a buffer's layout from its declared spaces and from its first steps."""

from typing import Any

from .._base.types import Shape
from .._native.constants import MAX_VALUE_SIZE
from .._native.replay import OPTIONAL_PARTS, Steps, Unpaired
from .._schema import agents, vectors, windows
from .._schema.arrays import FLOAT32, to_array
from .._schema.fields import observation_field
from .._schema.inference import part_of_value
from .._schema.layout import Layout
from .._schema.leaves import Leaf, VaryingLeaf
from .._schema.messages import is_reset_pair, listed, reset_pair_error
from .._schema.parts import Part
from .._schema.splitting import is_rows
from .settings import Settings


def layout_of(
    settings: Settings,
    steps: Steps,
    leading: Shape,
    suggested: dict[str, Part],
    independent: bool = False,
) -> Layout:
    """`leading` is () for one step and (n,) for n. A `suggested` part stands in for a space."""
    obs, next_obs = steps.obs, steps.next_obs
    pairs = [(obs, next_obs)]
    if leading and is_rows(obs) and is_rows(next_obs):
        pairs += zip(obs, next_obs, strict=False)
    if any(is_reset_pair(before) and not is_reset_pair(after) for before, after in pairs):
        raise reset_pair_error("obs")
    values, known = {"obs": obs, "action": steps.action}, suggested | settings.spaces
    for name in OPTIONAL_PARTS:
        if (value := getattr(steps, name)) is not None or name in known:
            values[name] = value
    parts = {name: known.get(name) or part_of_value(name, x, leading) for name, x in values.items()}
    # With no steps there is nothing to check, since an empty list has no dtype of its own.
    if 0 not in leading:
        settings.conversions(parts["obs"])
    parts["reward"] = _reward_part(steps.reward, leading)
    flags = agents.first_mapping(steps.terminated)
    if (flags := agents.first_mapping(steps.truncated) if flags is None else flags) is not None:
        parts |= _agent_parts(flags, parts["reward"], settings.spaces.get("action"))
    layout = Layout(parts, settings.history_length, settings.spaces)
    if settings.history_length is None and 0 not in leading:
        next_obs = None if isinstance(steps, Unpaired) else next_obs
        choose_cuts(layout, obs, next_obs, leading, independent)
    return layout


def _reward_part(reward: Any, leading: Shape) -> Part:
    if agents.first_mapping(reward) is None:
        # The steps of a list may differ by an axis of length 1, so its first one decides.
        if leading and isinstance(reward, list | tuple) and reward:
            reward, leading = reward[0], ()
        return Part(None, [Leaf(to_array("reward", reward).shape[len(leading) :], FLOAT32)])
    found = part_of_value("reward", reward, leading)
    if found.varies or not found.leaves:
        raise TypeError("reward: a dict must have at least one entry, and hold only numbers")
    return Part(found.skeleton, [Leaf(leaf.shape, FLOAT32) for leaf in found.leaves])


def _agent_parts(flags: Any, reward: Part, action_space: Part | None) -> dict[str, Part]:
    """The agents, and a reward that has room for each."""
    names = [name for name in flags if name != agents.EVERYONE]
    paid = [*reward.skeleton] if isinstance(reward.skeleton, dict) else []
    if agents.EVERYONE in flags:
        names = [*dict.fromkeys(paid + names)]
    if not names:
        raise ValueError("terminated: a dict must have a flag for each agent, and it names none")
    declared = action_space and action_space.skeleton
    if isinstance(declared, dict) and declared.keys() >= {*names}:
        if paid and {*paid} <= {*names} and not any(reward.skeleton.values()):
            reward = Part(dict.fromkeys(declared), reward.leaves[:1] * len(declared))
        names = [*declared]
    if paid and {*reward.skeleton} != {*names}:
        raise ValueError(
            f"reward: expected one for each of the agents {listed(names)}, got {listed(paid)}"
        )
    return {"reward": reward, "agents": agents.flags_part(names)}


def choose_cuts(layout: Layout, obs: Any, next_obs: Any, leading: Shape, independent: bool) -> None:
    """Keep each leaf of the observations in the way that suits its first steps."""
    if any(field["size"] >= MAX_VALUE_SIZE for field in layout.obs_fields):
        return  # the engine is about to refuse it, and a look would first copy gigabytes
    before = layout.obs.columns("obs", obs, leading)
    if leading and next_obs is None:
        after = [column[1:] for column in before]
    else:
        after = layout.obs.columns("next_obs", next_obs, leading)
    for at, leaf in enumerate(layout.obs.leaves):
        if not isinstance(leaf, VaryingLeaf):
            old, new = (x[at] if leading else x[at][None] for x in (before, after))
            cut = windows.sliding_field(observation_field(leaf.shape, leaf.dtype), old, new)
            # Only as frames can steps that have no stream find their equals.
            layout.obs_fields[at] = (
                vectors.by_shape(cut)
                if independent
                else vectors.by_first_step(cut, old[:1], new[:1])
            )
