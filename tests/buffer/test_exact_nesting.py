"""The C module takes apart plain dicts and tuples, and Python all others. The two must agree."""

import sys
from collections import UserDict

import numpy as np
import pytest

from goreplay import ReplayBuffer
from goreplay._schema.skeletons import map_leaves

AGENTS = ["a", "b", "c"]


def disguised(value):
    """The same value in mappings that are no dicts."""
    if isinstance(value, dict):
        return UserDict({key: disguised(item) for key, item in value.items()})
    return tuple(map(disguised, value)) if isinstance(value, tuple) else value


def random_step(rng, leading, flags):
    def by_agent(make):  # in an order that differs from step to step
        return {str(agent): make(agent) for agent in rng.permutation(AGENTS)}

    def floats(*shape):
        return rng.random(leading + shape).astype(rng.choice(["f4", "f8"]))

    def seen(_):
        return {"pair": (floats(5), rng.integers(9, size=leading)), "goal": floats(3).astype("f4")}

    def flag(_):
        drawn = rng.random(leading) < 0.3
        return [drawn, np.asarray(drawn, int), drawn.tolist()][rng.integers(3)]

    reward = by_agent(lambda agent: floats(2) if agent == "b" else floats())
    ends = [by_agent(flag), by_agent(flag)]
    if flags == "with __all__":
        ends = [x | {"__all__": flag(0)} for x in ends]
    elif flags == "never truncated":
        ends[1] = False
    elif flags == "for the team":
        ends = [flag(0), flag(0)]
    return by_agent(seen), by_agent(lambda _: floats(4)), reward, by_agent(seen), *ends


@pytest.mark.parametrize("flags", ["by agent", "with __all__", "never truncated", "for the team"])
@pytest.mark.parametrize("leading", [(), (1,), (2,), (8,)])
def test_plain_dicts_are_stored_as_other_mappings_are(flags, leading):
    rng = np.random.default_rng(0)
    first, buffers = random_step(rng, (), flags), []
    steps = [random_step(rng, leading, flags) for _ in range(12)]
    for form in (lambda step: step, disguised):
        buffers.append(buffer := ReplayBuffer(200, check_wiring=False))
        buffer.add(*first, extras={"at": 0.0})
        for at, step in enumerate(steps):
            extras = form({"at": np.full(leading, at)})
            (buffer.add_vector if leading else buffer.add)(*form(step), extras=extras)
    ours, theirs = (buffer.get(buffer.ids()) for buffer in buffers)
    for name in (
        "obs",
        "action",
        "reward",
        "next_obs",
        "terminated",
        "truncated",
        "present",
        "extras",
    ):
        map_leaves(np.testing.assert_array_equal, getattr(ours, name), getattr(theirs, name))
    for agent in AGENTS:  # both forms have their rewards joined in C
        given = [np.reshape(step[2][agent], (-1, *ours.reward[agent].shape[1:])) for step in steps]
        np.testing.assert_array_equal(ours.reward[agent][1:], np.concatenate(given, dtype="f4"))


@pytest.mark.parametrize("leading", [(), (4,)])
def test_more_agents_take_no_more_python(leading):
    def functions_run(count):
        def by_agent(value):
            return dict.fromkeys(range(count), value)

        obs, flag = by_agent({"x": np.ones((*leading, 3))}), by_agent(np.zeros(leading, bool))
        step = obs, obs, by_agent(np.ones(leading, np.float32)), obs, flag, flag
        buffer, run = ReplayBuffer(99), []
        add = buffer.add_vector if leading else buffer.add
        for profile in (None, None, lambda frame, event, _: run.append(event)):
            sys.setprofile(profile)
            add(*step)
            sys.setprofile(None)
        return len(run)

    assert functions_run(2) == functions_run(20)
