"""Each replacement beside its original, on operations that Hypothesis chooses."""

import dataclasses
import functools

import pytest

from goreplay.testing import _mxnet_memory, _play, _replay_memory, _steps, _verdict
from goreplay.testing._scenario import Scenario, reading
from support.parity_originals import corrected, every_family, label, needs_originals, original

torch = pytest.importorskip("torch")
pytest.importorskip("hypothesis")

from hypothesis import HealthCheck, assume, given, settings  # noqa: E402
from hypothesis import strategies as st  # noqa: E402

pytestmark = needs_originals

quick = settings(
    max_examples=40,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
choices = st.randoms(use_true_random=False)
loaded_original, loaded_corrected = functools.cache(original), functools.cache(corrected)


def assert_same(theirs, ours, scenario: Scenario):
    difference = _play.first_difference(theirs, ours, scenario)
    assert difference is None, f"\n{difference}"


@every_family
@quick
@given(rng=choices)
def test_matches_the_original_as_it_is_wherever_no_fault_shows(family, rng):
    ours = family.replacement()
    for fault in family.faults:
        ours = fault.imitate(ours) if fault.imitate else ours
    assert_same(loaded_original(family), ours, family.scenario(rng, family.faults))


@every_family
@quick
@given(rng=choices)
def test_matches_the_corrected_original_everywhere(family, rng):
    assert_same(loaded_corrected(family), family.replacement(), family.scenario(rng, []))


@every_family
def test_the_corrections_leave_no_fault(family, monkeypatch):
    monkeypatch.setattr(_verdict, "SCENARIOS", 1)  # this is about the probes
    verdict = _verdict.judge(family, corrected(family), family.replacement())
    assert (verdict.difference, verdict.faults, verdict.notes) == (None, [], [])


@settings(quick, max_examples=200)
@given(
    history=st.integers(1, 3),
    spare=st.integers(2, 9),
    lengths=st.lists(st.integers(1, 6), min_size=1, max_size=5),
    before_reset=st.integers(0, 14),
    pushes=st.integers(5, 30),
    count=st.integers(1, 5),
    back=st.integers(-1, 9),
)
def test_mxnet_walks_past_the_oldest_step(
    history, spare, lengths, before_reset, pushes, count, back
):
    """Such a walk goes round the ring, through stale slots, and may yet end on a valid window."""
    family, episodes = _mxnet_memory.FAMILY, _steps.Episodes((history + 1, *lengths))
    setup = _mxnet_memory._Setup(history, history + spare, history, episodes)
    steps = range(before_reset + 1, before_reset + 1 + pushes)
    ends = [episodes.ends_at(step) for step in steps[-setup.capacity :]]
    assume(any(not any(ends[at : at + history]) for at in range(len(ends) - history - 1)))
    ops = [setup.append(range(steps.start)), _mxnet_memory._calling("reset"), setup.append(steps)]
    for method in _mxnet_memory._SAMPLERS:
        ops.append(setup.sample(method, count, 1, back, may_raise=True))
    assert_same(loaded_corrected(family), family.replacement(), setup.scenario(ops, pushes))


def test_the_uniform_memorys_attributes():
    family, feed = _replay_memory.UNIFORM, _replay_memory._Feed()
    ops = [feed.push(range(7)), *map(reading, ["position", "capacity", "index_list"])]
    assert_same(original(family), family.replacement(), Scenario((5,), ops))


def joined(steps):
    """What the originals' callers do with a sample."""
    state, action, next_state, reward = zip(*steps, strict=True)
    mask = torch.tensor([after is not None for after in next_state])
    pairs = zip(state, next_state, strict=True)
    filled = [torch.zeros_like(before) if after is None else after for before, after in pairs]
    return *map(torch.cat, (state, action, filled, reward)), mask


def fields(batch):
    return tuple(getattr(batch, field.name) for field in dataclasses.fields(batch))


def sampling_by(cls, method, convert):
    def sample(self, batch_size):
        result = getattr(cls, method)(self, batch_size)
        return (convert(result[0]), *result[1:]) if type(result) is tuple else convert(result)

    return type(cls.__name__, (cls,), {"sample": sample})


@pytest.mark.parametrize(
    "family", [_replay_memory.UNIFORM, _replay_memory.PRIORITIZED, _replay_memory.SLOW], ids=label
)
@quick
@given(rng=choices)
def test_sample_batch_is_the_originals_sample_and_cat(family, rng):
    theirs = sampling_by(loaded_corrected(family), "sample", joined)
    ours = sampling_by(family.replacement(), "sample_batch", fields)
    assert_same(theirs, ours, family.scenario(rng, []))
