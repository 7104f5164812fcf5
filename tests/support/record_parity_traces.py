"""Records the corrected originals' outputs, for machines that lack them.

In tests/, run `python -m support.record_parity_traces` after changing a scenario. A trace has a
row for each operation: a checksum of everything that must match exactly (types, shapes, dtypes,
data, generator states), then the importance weights, which may be rounded.
"""

import itertools
import json
import random
import zlib
from pathlib import Path

import numpy as np

from goreplay.testing import _families, _play, _replay_memory
from support.parity_originals import corrected, label

TRACES = Path(__file__).parents[1] / "parity" / "traces"
SCENARIOS = 12


def scenarios(family):
    endless = (family.scenario(random.Random(seed), []) for seed in itertools.count(1000))
    if family is _replay_memory.SLOW:
        # NumPy's float32 powers depend on the CPU, and this class keeps them in float64 weights.
        endless = (scenario for scenario in endless if "float32" not in scenario.data)
    return list(itertools.islice(endless, SCENARIOS))


def checksum(outcome):
    total = zlib.crc32(repr((outcome.error is None, *outcome.generators.values())).encode())
    for leaf in outcome.leaves:
        # One class follows the machine to its GPU.
        total = zlib.crc32(f"{leaf.path} {leaf.form}".replace("cuda:0", "cpu").encode(), total)
        total = total if leaf.rounded else zlib.crc32(leaf.data.tobytes(), total)
    return total


def weights(outcome):
    parts = [leaf.data.ravel() for leaf in outcome.leaves if leaf.rounded and leaf.data.size]
    return np.concatenate(parts) if parts else np.empty(0)


def trace(cls, scenario):
    # str() gives a float32 its own shortest digits.
    return [
        [checksum(outcome), *(float(str(weight)) for weight in weights(outcome))]
        for outcome in _play.play(cls, scenario)
    ]


def path(family):
    return TRACES / f"{label(family)}.jsonl"


if __name__ == "__main__":
    TRACES.mkdir(exist_ok=True)
    for family in _families.FAMILIES:
        traces = [trace(corrected(family), scenario) for scenario in scenarios(family)]
        lines = [json.dumps(each, separators=(",", ":")) + "\n" for each in traces]
        path(family).write_text("".join(lines))
