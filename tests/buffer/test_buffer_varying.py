"""Text and ragged arrays. The simulation compares them with the model, in every kind of buffer."""

import pickle
from types import SimpleNamespace

import numpy as np
import pytest

from goreplay import Prioritized, Ragged, RaggedArray, RateLimit, ReplayBuffer
from support.buffer_model import assert_same

TOKENS = Ragged((), np.int32)


def filled(values, space=TOKENS, **options):
    buffer = ReplayBuffer(len(values), observation_space=space, **options)
    zeros = np.zeros(len(values) - 1)
    buffer.extend(values[:-1], zeros, zeros, values[1:], zeros)
    return buffer


@pytest.mark.parametrize("device", [None, "cpu"])
def test_a_ragged_array_is_indexed_and_padded(device):
    if device:
        pytest.importorskip("torch")
    buffer = filled([[1, 2, 3], [], [4], [5, 6]], device=device)
    obs = buffer.get([0, 1, 2]).obs
    assert (obs.values.tolist(), obs.lengths.tolist()) == ([1, 2, 3, 4], [3, 0, 1])
    assert [x.tolist() for x in obs] == [[1, 2, 3], [], [4]]
    assert obs[-1].tolist() == [4]
    assert obs.padded(-1).tolist() == [[1, 2, 3], [-1, -1, -1], [4, -1, -1]]
    assert obs[[2, 0]].padded().tolist() == [[4, 0, 0], [1, 2, 3]]
    assert obs[obs.lengths > 0][1:].values.tolist() == [4]
    assert type(obs.padded()) is type(obs.lengths) is type(buffer.get([0]).reward)
    sequences = buffer.get_sequences([0, 2], 2).next_obs
    assert sequences.padded().tolist() == [[[0, 0], [4, 0]], [[5, 6], [0, 0]]]
    assert sequences[1][0].tolist() == sequences[1, 0].tolist() == sequences[:, 0][1].tolist()
    assert buffer.get([]).obs.padded().shape == (0, 0)


@pytest.mark.parametrize("form", [list, tuple, np.array, lambda x: np.array(x, object)])
@pytest.mark.parametrize("texts", [["left", "", "é"], [b"a\0b", b"", b"\xff"]])
def test_text_needs_no_declaration(form, texts):
    buffer, column = ReplayBuffer(9), form(texts)
    buffer.add_vector({"say": column}, column, [0] * 3, {"say": column}, [0] * 3, extras=column)
    buffer.add({"say": texts[0]}, texts[0], 0, {"say": texts[0]}, True, extras=texts[0])
    batch = buffer.get(buffer.ids())
    for got in (batch.obs["say"], batch.next_obs["say"], batch.action, batch.extras):
        assert got.dtype == object
        assert [(type(x), x) for x in got] == [(type(x), x) for x in [*texts, texts[0]]]


def test_an_equal_string_is_stored_once():
    buffer, missions = ReplayBuffer(1000), [f"{number} " * 500 for number in range(3)]
    for t in range(1000):
        buffer.add(missions[t % 3], missions[0], 0, missions[(t + 1) % 3], False)
    assert pickle.loads(pickle.dumps(buffer)).stats()["frames"] == buffer.stats()["frames"] == 3


@pytest.mark.parametrize("compress", [False, True])
def test_a_step_costs_its_real_size_however_long_the_run(compress):
    random, size = np.random.default_rng(0), 400
    buffer = ReplayBuffer(size, observation_space=Ragged((3,), "f4"), compress=compress)
    clouds = [random.random((1, 3), "f4")]
    for t in range(6 * size):
        clouds.append(random.random((random.integers(500 + t), 3), "f4"))
        buffer.add(clouds[-2], 0, 0, clouds[-1], False)
    assert buffer.stats()["bytes"] < 1.15 * sum(x.nbytes for x in clouds[-size - 1 :])
    assert_same(buffer.get(buffer.ids()).obs.values, np.concatenate(clouds[-size - 1 : -1]))


def test_compression_shrinks_a_ragged_array():
    values = [np.arange(20_000) // 100 + t for t in range(100)]
    plain, packed = (filled(values, compress=x).stats()["bytes"] for x in (False, True))
    assert packed < plain / 5


def test_a_large_value_does_not_change_the_draws_or_the_counts():
    options = {"seed": 1, "sampler": Prioritized(), "rate_limit": RateLimit(1, slack=60)}
    small, large = (filled([np.full(n, t) for t in range(9)], **options) for n in (1, 300_000))
    for _ in range(4):
        expected, batch = small.sample(8), large.sample(8)
        assert batch.ids.tolist() == expected.ids.tolist() == [x[-1] for x in batch.obs]
    assert large.stats()["sampled"] == 32


def test_a_batch_can_be_added_to_another_buffer():
    batch, other = filled([[1, 2], [], [3]]).get([0, 1]), ReplayBuffer(4)
    ids = other.extend(batch.obs, batch.action, batch.reward, batch.next_obs, batch.terminated)
    assert isinstance(other.get(ids).obs, RaggedArray)
    assert_same(vars(other.get(ids)), vars(batch))


@pytest.mark.parametrize(
    ("obs", "message"),
    [
        ({"points": np.zeros((2, 4))}, r"^obs\['points'\]: expected shape \(n, 3\) .*\(2, 4\)"),
        ({"points": np.zeros(3)}, r"^obs\['points'\]: expected shape \(n, 3\)"),
        ({"points": [[0.5, 0, 0]]}, r"^obs\['points'\]: .*0\.5"),
        ({"say": b"go"}, r"^obs\['say'\]: expected str, got the text b'go'"),
        ({"say": None}, r"^obs\['say'\]: expected str, got None"),
    ],
)
def test_a_bad_value_is_named_and_changes_nothing(obs, message):
    buffer = ReplayBuffer(4, observation_space={"points": Ragged((3,), "i2"), "say": str})
    good = {"points": [], "say": "go"}
    buffer.add(good, 0, 0, good, False)
    before = pickle.dumps(buffer)
    with pytest.raises((TypeError, ValueError), match=message):
        buffer.add(good | obs, 0, 0, good, False)
    with pytest.raises((TypeError, ValueError), match=r"^obs\[.*entry \[1\]"):
        buffer.extend([good, good | obs], [0, 0], [0, 0], [good, good], [False, False])
    assert pickle.dumps(buffer) == before


def test_one_string_is_no_column_of_letters():
    with pytest.raises(ValueError, match=r"^action: expected one value for each of 2 steps"):
        ReplayBuffer(4).extend([0, 1], "go", [0, 0], [1, 2], [False, False])


@pytest.mark.parametrize(
    "space",
    [
        Ragged((0,), "f4"),
        Ragged((2,), str),
        Ragged(3, "f4"),
        SimpleNamespace(shape=(None,), dtype="f4"),
    ],
)
def test_a_bad_declaration_is_named(space):
    with pytest.raises((TypeError, ValueError), match=r"^observation_space: "):
        ReplayBuffer(4, observation_space=space)
