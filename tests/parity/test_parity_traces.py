"""Each replacement against the recorded outputs of its original. These need no ../shared."""

import json

import pytest

from goreplay.testing import _outcomes, _play
from support import record_parity_traces as traces
from support.parity_originals import corrected, every_family, needs_originals

pytest.importorskip("torch")


def assert_follows_traces(family, cls):
    lines = traces.path(family).read_text().splitlines()
    for scenario, line in zip(traces.scenarios(family), lines, strict=True):
        texts = [scenario.constructor(), *(op.text for op in scenario.ops)]
        rows = zip(json.loads(line), _play.play(cls, scenario), texts, strict=True)
        for at, ((checksum, *recorded), outcome, text) in enumerate(rows):
            where = f"{texts[0]}, operation {at}, {text}: {outcome.summary()}"
            assert traces.checksum(outcome) == checksum, where
            weights = traces.weights(outcome)
            assert len(weights) == len(recorded), where
            assert _outcomes.agree(recorded, weights, rounded=True).all(), where


@every_family
def test_the_replacement_follows_the_traces(family):
    assert_follows_traces(family, family.replacement())


@needs_originals
@every_family
def test_the_traces_are_the_originals(family):
    assert_follows_traces(family, corrected(family))
