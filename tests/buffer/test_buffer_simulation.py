"""The engine against the naive model, on seeded random operations."""

import random

import pytest

from support.platforms import SHARING, case
from support.simulation import (
    CAPACITIES,
    COMPRESSIBLE,
    HISTORIES,
    OBSERVATIONS,
    SAMPLERS,
    Simulation,
)

# The operations break streams on purpose.


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("history", HISTORIES, ids=str)
@pytest.mark.parametrize("kind", OBSERVATIONS)
def test_the_engine_agrees_with_the_model(kind, history, sampler):
    for capacity in CAPACITIES:
        seed = f"{kind} {history} {sampler} {capacity}"
        Simulation(seed, kind, history, SAMPLERS[sampler], capacity).run(25 + capacity // 2)


@pytest.mark.parametrize("history", HISTORIES, ids=str)
@pytest.mark.parametrize("kind", OBSERVATIONS)
def test_tensors_agree_with_the_model_over_a_long_run(kind, history):
    pytest.importorskip("torch")
    seed = f"{kind} {history}"
    sampler = random.Random(seed).choice(list(SAMPLERS.values()))
    Simulation(seed, kind, history, sampler, 12, device="cpu").run(200)


@SHARING
@pytest.mark.parametrize("on_disk", [False, True])
@pytest.mark.parametrize("kind", OBSERVATIONS)
def test_a_shared_buffer_agrees_with_the_model(kind, on_disk, tmp_path):
    place = {"directory": tmp_path} if on_disk else {"shared": True}
    for history in HISTORIES:
        seed = f"{kind} {history} {on_disk}"
        pick = random.Random(seed).choice
        sampler, capacity = pick(list(SAMPLERS.values())), pick(CAPACITIES)
        Simulation(seed, kind, history, sampler, capacity, **place).run(80)


@pytest.mark.parametrize(
    "place", ["private", *(case(x, needing=SHARING) for x in ("shared", "directory"))]
)
@pytest.mark.parametrize("kind", COMPRESSIBLE)
def test_a_compressed_buffer_agrees_with_the_model(kind, place, tmp_path):
    more = {"private": {}, "shared": {"shared": True}, "directory": {"directory": tmp_path}}[place]
    for history in HISTORIES:
        seed = f"{kind} {history} {place}"
        pick = random.Random(seed).choice
        sampler, capacity = pick(list(SAMPLERS.values())), pick(CAPACITIES)
        Simulation(seed, kind, history, sampler, capacity, compress=True, **more).run(120)
