"""Steps that lack agents are stored alike, and refused alike, however often their kind has come."""

import random

import numpy as np
import pytest

from goreplay import ReplayBuffer

AGENTS = ("a", "b", "c")


def step_of(rng, mistakes):
    """Some agents act, and with the chance `mistakes` a dict has another agent, or lacks one."""
    acting = [agent for agent in AGENTS if rng.random() < 0.7] or ["a"]

    def by_agent(make):
        values = {x: make() for x in AGENTS if (x in acting) != (rng.random() < mistakes)}
        return dict.fromkeys(AGENTS) | values if rng.random() < mistakes else values

    def seen():
        agents = by_agent(lambda: np.full(2, rng.random(), np.float32))
        return {"agents": agents, "state": None if rng.random() < mistakes else rng.random()}

    return {
        "obs": seen(),
        "action": by_agent(lambda: rng.randrange(1, 9)),
        "reward": by_agent(rng.random),
        "next_obs": seen(),
        "terminated": by_agent(lambda: rng.random() < 0.1),
        "truncated": by_agent(lambda: np.bool_(rng.random() < 0.1)) if len(acting) % 2 else False,
        "extras": by_agent(rng.random),
    }


def outcome(buffer, step):
    try:
        batch = buffer.get([buffer.add(**step, independent=True)])
    except (TypeError, ValueError) as error:
        return str(error)
    return repr([getattr(batch, name) for name in (*step, "present")])


@pytest.mark.parametrize("mistakes", [0, 0.04])
def test_a_step_fares_as_it_would_if_it_were_the_first_of_its_kind(mistakes):
    rng = random.Random(0)
    while len((whole := step_of(rng, 0))["action"]) < len(AGENTS):
        pass
    practised = ReplayBuffer(4)
    practised.add(**whole)
    for _ in range(250):
        step, fresh = step_of(rng, mistakes), ReplayBuffer(4)
        fresh.add(**whole)
        assert outcome(practised, step) == outcome(fresh, step)
