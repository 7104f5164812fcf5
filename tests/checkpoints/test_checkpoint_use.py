"""Paths, subclasses, options, progress, and reading a checkpoint without goreplay."""

import enum
import os
import pickle
import re
import stat
import sys
from pathlib import Path

import numpy as np
import pytest

from goreplay import ReplayBuffer
from goreplay._checkpoint import progress
from goreplay._native import transfer
from goreplay.compat import mxnet_memory, td_memory
from support.checkpoint_kit import add, buffer_of, filled, forge, frame, memory_of, names_in, newest
from support.manual import PYTHON, ROOT, names_after
from support.platforms import FORK, POSIX_FILES, SHARING, SYMLINKS, WINDOWS
from support.safety_kit import in_child, run_python
from support.specimens import fingerprint


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run"


@SYMLINKS
def test_a_link_stays_a_link(path, tmp_path):
    (tmp_path / "disk").mkdir()
    path.symlink_to("disk/real")
    for steps in (1, 2):  # at first it dangles
        buffer_of(steps).save(path)
        assert path.is_symlink()
        assert newest(tmp_path / "disk/real") == steps - 1


@POSIX_FILES
def test_a_new_file_follows_the_umask_and_an_old_one_keeps_its_mode(path):
    previous = os.umask(0o027)
    try:
        buffer_of(1).save(path)
        assert stat.S_IMODE(path.stat().st_mode) == 0o640
        for mode in (0o600, 0o666, 0o444):
            path.chmod(mode)
            buffer_of(1).save(path)
            assert stat.S_IMODE(path.stat().st_mode) == mode
    finally:
        os.umask(previous)


def test_names_of_every_kind(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("bare", "n" * 255, "经验 😀", "é " + ("x" if WINDOWS else "\n"), b"bytes"):
        buffer_of(2).save(name)
        assert newest(name) == 1


@POSIX_FILES
def test_a_pipe_is_not_replaced(path, tmp_path):
    os.mkfifo(path)
    with pytest.raises(OSError, match="only a regular file"):
        buffer_of(1).save(path)
    assert (names_in(tmp_path), path.is_fifo()) == (["run"], True)


def test_paths_that_cannot_hold_a_checkpoint(tmp_path):
    for target, error in [
        (tmp_path, IsADirectoryError),
        (tmp_path / "missing/run", FileNotFoundError),
        (f"{tmp_path}/missing/", FileNotFoundError),
    ]:
        with pytest.raises(error) as caught:
            buffer_of(1).save(target)
        assert caught.value.filename == str(target)
    assert names_in(tmp_path) == []


def test_a_closed_buffer_does_not_replace_a_checkpoint(path):
    with buffer_of(2) as buffer:
        buffer.save(path)
    with pytest.raises(ValueError, match="closed"):
        buffer.save(path)
    assert newest(path) == 1


class Buffer(ReplayBuffer):
    def __init__(self, *, needed):
        super().__init__(9)


class Memory(td_memory.ReplayMemory):
    def __init__(self, *, needed):
        super().__init__(9)


class Forgetful(Buffer):
    def __getstate__(self):
        return {**vars(self), "log": None}

    def __setstate__(self, state):
        vars(self).update(state, log="reopened")


class Slotted(Buffer):
    __slots__ = ("slot",)


PLAIN = [
    None, True, 2**80, -0.0, float("nan"), -float("inf"), "\udc80é\0", (1, [2, ()]),
    {"$": "tuple", "of": []}, {1: 2, (3, "4"): {}, None: 5}, np.float32(0.1), np.float64(1),
    np.bool_(True), np.arange(6, dtype=">i2").reshape(2, 3).T, np.array(1j), np.zeros((0, 3)),
]  # fmt: skip


@pytest.mark.parametrize("cls", [Buffer, Memory])
def test_a_subclass_comes_back_with_its_attributes(cls, path):
    subject = filled(cls(needed=1), 3)
    subject.values = PLAIN
    subject.save(path)
    loaded = cls.load(path)
    assert (type(loaded), repr(loaded.values)) == (cls, repr(PLAIN))
    assert type(cls.__base__.load(path)) is cls.__base__


def test_a_subclass_chooses_its_state(path):
    buffer = Forgetful(needed=1)
    buffer.log = sys.stderr
    buffer.save(path)
    assert Forgetful.load(path).log == "reopened"
    buffer = Slotted(needed=1)
    buffer.slot = 1
    with pytest.raises(TypeError, match="cannot save: the state of a Slotted"):
        buffer.save(path)


@pytest.mark.parametrize("cls", [Buffer, Memory])
@pytest.mark.parametrize("value", [{1}, np.array([None]), np.random.default_rng(0), Path()])
def test_an_attribute_that_needs_pickle_is_refused_by_name(cls, value, path):
    subject = filled(cls(needed=1), 3)
    subject.notes = {"a": [value]}
    named = rf"'notes'\['a'\]\[0\] is a {type(value).__name__}, which only pickle"
    with pytest.raises(TypeError, match=named):
        subject.save(path)
    assert names_in(path.parent) == []
    assert type(pickle.loads(pickle.dumps(subject)).notes["a"][0]) is type(value)


def test_a_value_kept_by_reference_is_refused_by_name_until_it_is_overwritten(path):
    memory = filled(td_memory.ReplayMemory(3), 1)
    memory.add_memory(frame(1), 1, {"odd"}, False, None, 1e9)
    for n in range(2, 5):
        with pytest.raises(TypeError, match=r"`reward` of push 1 is set.*only pickle"):
            memory.save(path)
        assert pickle.loads(pickle.dumps(memory)).get_memory(1)[2][0][2] == {"odd"}
        add(memory, n)
    memory.save(path)


def test_keys_that_are_not_plain(path):
    text, odd = enum.Enum("Text", {"a": "a"}, type=str).a, enum.Enum("Odd", "a").a
    buffer = ReplayBuffer(4)
    buffer.add({text: 1}, 0, 0, {text: 2}, False)
    buffer.save(path)
    assert ReplayBuffer.load(path).get([0]).next_obs[text] == [2]
    buffer = ReplayBuffer(4)
    buffer.add({odd: 1}, 0, 0, {odd: 2}, False)
    with pytest.raises(TypeError, match=r"the key <Odd\.a: 1>"):
        buffer.save(path)


def test_mxnet_saves_its_generator_and_not_its_context(path):
    memory = mxnet_memory.ReplayMemory(2, 5, ctx=object())
    memory.rng = np.random.RandomState(3)
    memory.rng.normal()  # which leaves a second one waiting
    memory.save(path)
    loaded = mxnet_memory.ReplayMemory.load(path)
    assert loaded.ctx is None
    assert loaded.rng.normal(size=3).tolist() == memory.rng.normal(size=3).tolist()


@SHARING
@FORK
@pytest.mark.parametrize(
    ("was_shared", "options", "shared"),
    [
        (False, {}, False),
        (True, {}, True),
        (False, {"shared": True}, True),
        (True, {"shared": False}, False),
        (False, {"directory": "frames"}, True),
    ],
)
def test_sharing_is_as_saved_unless_given(was_shared, options, shared, path, monkeypatch):
    monkeypatch.chdir(path.parent)
    buffer_of(3, shared=was_shared).save(path)
    loaded = ReplayBuffer.load(path, **options)
    in_child(add, loaded, 3)
    if not shared:
        with pytest.raises(RuntimeError, match="shared=True"):
            len(loaded)
    assert len(loaded) == 3 + shared
    assert Path("frames").is_dir() == ("directory" in options)


def test_the_device_is_as_saved_unless_given(path):
    torch = pytest.importorskip("torch")
    buffer_of(3, device="cpu").save(path)
    assert type(ReplayBuffer.load(path).sample(1).obs) is torch.Tensor
    ReplayBuffer.load(path, device=None).save(path)
    assert type(ReplayBuffer.load(path).sample(1).obs) is np.ndarray
    assert type(ReplayBuffer.load(path, device=torch.device("cpu")).sample(1).obs) is torch.Tensor
    with pytest.raises(ValueError, match=r"^device: torch cannot use 'cuda:99'"):
        ReplayBuffer.load(path, device="cuda:99")


def test_a_device_that_the_machine_lacks_becomes_the_cpu(path):
    torch = pytest.importorskip("torch")
    memory = td_memory.ReplayMemory(3)
    memory.add_memory(torch.ones(2), 0, 0, False, None, 1)
    for subject, read in [
        (memory, lambda loaded: loaded.get_memory(1)[2][0][0]),
        (buffer_of(1, device="cpu"), lambda loaded: loaded.sample(1).obs),
    ]:
        subject.save(path)
        forge(path, "description", lambda text: text.replace('"cpu"', '"cuda:99"'))
        with pytest.warns(RuntimeWarning, match="'cuda:99'.*on the CPU"):
            assert fingerprint(read(type(subject).load(path))) == fingerprint(read(subject))
    ReplayBuffer.load(path, device="cpu")  # with no warning


@pytest.fixture
def slow(monkeypatch):
    monkeypatch.setattr(transfer, "_CALL_BYTES", 1000)
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)


def shown_on_a_terminal(action, monkeypatch):
    ours, theirs = os.openpty()
    with open(ours, "rb", 0) as screen, open(theirs, "w") as stderr, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", stderr)
        action()
        print("|", end="", file=stderr, flush=True)
        shown = b""
        while not shown.endswith(b"|"):
            shown += screen.read(4096)
    return shown[:-1].decode()


@POSIX_FILES
@pytest.mark.usefixtures("slow")
def test_progress_shows_on_a_terminal_and_is_erased(path, monkeypatch):
    for doing, action in (("saving", buffer_of(600, 512).save), ("loading", ReplayBuffer.load)):
        shown = shown_on_a_terminal(lambda action=action: action(path), monkeypatch)
        line = rf"\rgoreplay: {doing} \[[#.]{{20}}\] [\d.]+ \w+ of 2\.5 MB +\r"
        assert re.fullmatch(rf"({line})+\r +\r", shown)
        assert len({len(drawn) for drawn in shown.split("\r") if drawn}) == 1
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 1000)
    assert shown_on_a_terminal(lambda: ReplayBuffer.load(path), monkeypatch) == ""


@pytest.mark.usefixtures("slow")
def test_there_is_no_progress_without_a_terminal(path, capfd, monkeypatch):
    buffer_of(600, 512).save(path)
    ReplayBuffer.load(path)
    assert capfd.readouterr() == ("", "")
    monkeypatch.setattr(sys, "stderr", None)
    ReplayBuffer.load(path)


EXIT_AT_STEP_60 = """
import os, goreplay
add = goreplay.ReplayBuffer.add
goreplay.ReplayBuffer.add = lambda buffer, *step: add(buffer, *step) == 60 and os._exit(9)
"""


def test_the_manual_resumes_after_a_kill(tmp_path, monkeypatch):
    (script,) = (block.code for block in PYTHON if 'exists("buffer.safetensors")' in block.code)
    monkeypatch.chdir(tmp_path)
    assert run_python(EXIT_AT_STEP_60 + script).returncode == 9
    assert len(ReplayBuffer.load("buffer.safetensors")) == 50
    exec(script, {})
    buffer = ReplayBuffer.load("buffer.safetensors")
    steps = buffer.get(buffer.ids())
    assert steps.obs.tolist() == list(range(100))
    assert steps.truncated.nonzero()[0].tolist() == [49]


@pytest.fixture(scope="module")
def manual():
    return names_after("def read(")


@pytest.mark.parametrize("history_length", [None, 3])
def test_the_manual_rebuilds_observations_without_goreplay(history_length, manual, path):
    film = np.random.default_rng(0).integers(256, size=(30, 10, 10), dtype=np.uint8)

    def obs(t):
        stack = film[t : t + 4]
        leaves = {"first": stack, "last": stack.T.astype(np.int16), "small": np.float16([t])}
        leaves |= {"vector": np.arange(9.0) + t, "twin": np.arange(9.0) - t}
        for kind in (np.float32, np.float64):
            scaled = [kind(stack), stack / kind(255), stack * kind(1 / 255), stack / kind(7)]
            leaves[kind.__name__] = scaled[t % 4]
        return leaves

    buffer = ReplayBuffer(9, history_length=history_length)
    for t in range(20):
        buffer.add(obs(t + (t > 14)), t, t, obs(t + 1 + (t > 14)), t == 14)
    buffer.save(path)
    batch = buffer.get(buffer.ids())
    expected = {"action": batch.action, "reward": batch.reward}
    for part in ("obs", "next_obs"):
        expected |= {f"{part}.{key}": value for key, value in getattr(batch, part).items()}
    for name, value in expected.items():
        assert fingerprint(manual["read"](path, name)) == fingerprint(value), name
    assert manual["read"](path, "flags").tolist() == [0, 0, 0, 1, 4, 0, 0, 0, 0]


def test_the_manual_leaves_out_removed_steps(manual, path):
    buffer = buffer_of(6)
    buffer.remove({1, 4})
    buffer.save(path)
    assert manual["read"](path, "next_obs")[:, 0].tolist() == [1, 3, 4, 6]


def test_the_manual_rebuilds_palettes_and_groups(manual):
    stored = ROOT / "tests/stored/format5/plain.safetensors"
    buffer = ReplayBuffer.load(stored)
    for key, value in buffer.get(buffer.ids()).obs.items():
        assert fingerprint(manual["read"](stored, f"obs.{key}")) == fingerprint(value), key


def test_the_manual_reads_a_replacement(manual, path):
    memory_of(5).save(path)
    assert manual["read"](path, "next_state_input").tolist() == [[n + 1] * 64 for n in range(5)]
