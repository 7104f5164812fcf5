"""Each frame is stored once, with no option set."""

import pickle

import numpy as np
import pytest

from goreplay import ReplayBuffer
from support.buffer_model import assert_same, stack

# The shape of a stack, the shape of one picture, and how the pictures are joined.
STACKS = {
    (4, 84, 84): ((84, 84), np.stack),
    (1, 4, 84, 84): ((84, 84), lambda pictures: np.stack(pictures)[None]),
    (4, 84, 84, 1): ((84, 84, 1), np.stack),
    (84, 84, 4): ((84, 84), lambda pictures: np.stack(pictures, -1)),
    (9, 84, 84): ((3, 84, 84), np.concatenate),
    (4, 64, 64, 3): ((64, 64, 3), np.stack),
}
ENCODINGS = {
    "uint8": lambda x: x,
    "float32": lambda x: x.astype(np.float32),
    "float32 / 255": lambda x: x.astype(np.float32) / 255,
    "float32 * (1 / 255)": lambda x: x.astype(np.float32) * (1 / 255),
}


def pictures(count, shape, seed=0):
    return np.random.default_rng(seed).integers(256, size=(count, *shape), dtype=np.uint8)


@pytest.mark.parametrize("in_dict", [False, True])
@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("shape", STACKS, ids=str)
def test_a_step_costs_one_picture_of_bytes(shape, encoding, in_dict):
    (picture, join), depth = STACKS[shape], 3 if shape[0] == 9 else 4
    film = ENCODINGS[encoding](pictures(30 + depth, picture))
    seen = [join(list(film[t : t + depth])) for t in range(31)]
    assert seen[0].shape == shape
    if in_dict:
        seen = [{"pixels": x, "speed": np.float32([t, 1])} for t, x in enumerate(seen)]
    buffer, stats = ReplayBuffer(20), []
    for t in range(30):
        buffer.add(seen[t], 0, 0, seen[t + 1], False)
        stats.append(buffer.stats())
    planes = 3 if shape[0] == 9 else 1
    assert [x["frames"] for x in stats] == [planes * (min(t + 1, 20) + depth) for t in range(30)]
    assert 1 <= (stats[19]["bytes"] - stats[0]["bytes"]) / 19 / film[0].size < 1.05
    for copy in (buffer, pickle.loads(pickle.dumps(buffer))):
        batch = copy.get(copy.ids())
        assert_same((batch.obs, batch.next_obs), (stack(seen[10:30]), stack(seen[11:])))
        assert copy.stats()["frames"] == stats[-1]["frames"]


@pytest.mark.parametrize("shape", [(7,), (17,), (376,), (84, 84), (64, 64, 3)], ids=str)
def test_a_flat_observation_is_not_stored_again(shape):
    seen = np.random.default_rng(0).random((51, *shape), np.float32)
    buffer = ReplayBuffer(100)
    buffer.extend(seen[:-1], np.zeros(50), np.zeros(50), seen[1:], np.zeros(50, bool))
    assert buffer.stats()["frames"] == 51


@pytest.mark.parametrize("history_length", [None, 4])
@pytest.mark.parametrize("padding", ["zero", "repeat"])
def test_interleaved_episodes_store_padding_at_most_once(padding, history_length):
    buffer = ReplayBuffer(100, history_length=history_length, padding=padding)
    for episode in range(2):
        film = pictures(6, (3, 16, 16), episode)  # time, environment, picture
        padded = np.stack([film[0] * (padding == "repeat")] * 3 + list(film), 1)
        seen = film if history_length else [padded[:, t : t + 4] for t in range(6)]
        for t in range(5):
            buffer.add_vector(seen[t], [0] * 3, [0] * 3, seen[t + 1], [t == 4] * 3)
    black_frames = padding == "zero" and not history_length  # one, if the caller hands it in
    assert buffer.stats()["frames"] == 2 * 3 * 6 + black_frames


@pytest.mark.parametrize("shape", STACKS, ids=str)
def test_stacks_with_nothing_in_common_are_still_right(shape):
    seen, buffer = pictures(9, shape), ReplayBuffer(5)
    buffer.extend(seen[:-1], np.zeros(8), np.zeros(8), seen[1:], np.zeros(8, bool))
    batch = buffer.get(buffer.ids())
    assert_same((batch.obs, batch.next_obs), (seen[3:-1], seen[4:]))


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("divisor", [None, 255])
@pytest.mark.parametrize("channels_last", [False, True])
def test_a_batch_that_threads_share_is_its_steps_read_one_by_one(channels_last, divisor, compress):
    film = np.repeat(pictures(5, (84, 84)) // 128, 20, axis=0)
    film[:, 0] = pictures(100, (84,))
    seen = np.stack([film[t : t + 96] for t in range(4)], -1 if channels_last else 1)
    buffer = ReplayBuffer(95, obs_divisor=divisor, compress=compress, seed=0)
    buffer.extend(seen[:-1], np.arange(95), np.zeros(95), seen[1:], np.zeros(95, bool))
    expected = seen if divisor is None else seen.astype(np.float32) / divisor
    for _ in range(5):
        batch = buffer.sample(301)
        assert np.array_equal(batch.obs, expected[batch.action])
        assert np.array_equal(batch.next_obs, expected[batch.action + 1])
