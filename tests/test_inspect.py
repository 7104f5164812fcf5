"""`goreplay inspect`, through its command line."""

import base64
import importlib
import json
import os
import re
import subprocess
import sys
import zlib
from html.parser import HTMLParser
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import goreplay
from goreplay import Prioritized, ReplayBuffer
from goreplay._cli import main
from goreplay._cli.inspect.contents import MEMORIES
from goreplay._native import free_memory, shared
from goreplay.compat import mxnet_memory, td_memory, trees
from support.checkpoint_kit import SYNC
from support.container_kit import Step
from support.manual import BLOCKS
from support.own_types import Plain
from support.platforms import POSIX_FILES, SHARING, case

RAW = Prioritized(alpha=1, eps=0)
TAGS = {"html", "meta", "title", "style", "h1", "h2", "h3", "p", "div", "table", "tr", "th", "td"}
TAGS |= {"figure", "article", "img", "svg", "path", "rect", "text"}


class Page(HTMLParser):
    """Fails on anything that could run or fetch."""

    def __init__(self, path):
        super().__init__()
        self.text, self.images, self.source = "", [], path.read_text(encoding="utf-8")
        self.feed(self.source)

    def handle_starttag(self, tag, attributes):
        assert tag in TAGS
        for name, value in attributes:
            assert not name.startswith(("on", "href"))
            assert name not in ("x", "y", "width", "height") or 0 <= float(value) < 1000
            if name == "src":
                self.images.append(decode(value))

    def handle_data(self, data):
        self.text += data + "\n"

    def bars(self, title):
        figure = re.search(rf"<h3>{title}</h3>(.*?)</figure>", self.source)[1]
        return re.findall(r"<title>(.*?)</title>", figure)


def decode(uri):
    data, chunks = base64.b64decode(uri.removeprefix("data:image/png;base64,"), validate=True), {}
    assert data.startswith(b"\x89PNG\r\n\x1a\n")
    while len(data) > 8:
        end = 16 + int.from_bytes(data[8:12], "big")
        assert zlib.crc32(data[12:end]).to_bytes(4, "big") == data[end : end + 4]
        chunks[data[12:16]], data = data[16:end], data[end - 4 :]
    width, height = np.frombuffer(chunks[b"IHDR"][:8], ">u4")
    pixels = np.frombuffer(zlib.decompress(chunks[b"IDAT"]), "u1").reshape(height, -1)[:, 1:]
    return pixels.reshape(height, width, *{0: (), 2: (3,)}[chunks[b"IHDR"][9]])


def facts(report):
    return dict(re.findall(r"(?m)^(\S.*?)  +(.*)$", report))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "buffer.safetensors"


@pytest.fixture
def inspect(path, capsys):
    def run(buffer, *options):
        buffer.save(path)
        html = path.with_suffix(".html")
        status = main(["inspect", str(path), "--html", str(html), *options])
        report, errors = capsys.readouterr()
        assert (status, errors) == (0, "")
        return SimpleNamespace(report=report, facts=facts(report), page=Page(html))

    return run


def noise(*shape):
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)


def filled(observations, rewards=None, capacity=100, **options):
    """Episodes of three steps. A prioritized buffer's priorities count up from 1."""
    buffer = ReplayBuffer(capacity, seed=0, **options)
    for t in range(len(observations) - 1):
        reward = 1.0 if rewards is None else rewards[t]
        buffer.add(observations[t], t, reward, observations[t + 1], t % 3 == 2, error=t + 1)
    return buffer


@pytest.mark.parametrize("capacity", [1, 7, 97, 1000])
def test_episodes_of_interleaved_streams_match_a_model(inspect, capacity):
    rng = np.random.default_rng(capacity)
    buffer = ReplayBuffer(capacity, n_step=3, gamma=0.5, check_wiring=False)
    episodes, current, obs = [], {}, {}
    for step in range(400):
        stream, reward = int(rng.integers(3)), int(rng.integers(-3, 9))
        if stream in current and rng.random() < 0.03:
            current.pop(stream)["end"] = "broken off"
        if stream not in current:
            episodes.append({"steps": [], "return": 0, "end": "unfinished"})
            current[stream], obs[stream] = episodes[-1], -step
        terminated, truncated = rng.random(2) < 0.06
        buffer.add(obs[stream], 0, reward, step + 1, terminated, truncated, stream=stream)
        episode, obs[stream] = current[stream], step + 1
        episode["steps"].append(step)
        episode["return"] += reward
        if terminated or truncated:
            current.pop(stream)["end"] = "terminated" if terminated else "truncated"

    found, oldest = inspect(buffer).facts, 400 - capacity
    stored = [x for x in episodes if x["steps"][-1] >= oldest]
    ends = [x["end"] for x in stored]
    whole = [x for x in stored if x["steps"][0] >= oldest and x["end"].startswith("t")]
    kinds = ["terminated", "truncated", "broken off", "unfinished"]
    endings = ", ".join(f"{ends.count(kind)} {kind}" for kind in kinds if kind in ends)
    assert found["Steps"] == f"{min(capacity, 400)} of {capacity:,}, and 400 ever added"
    assert found["Episodes"] == f"{len(stored)} ({endings}), {len(whole)} whole"
    for label, x in {
        "Length": [len(x["steps"]) for x in whole],
        "Return": [x["return"] for x in whole],
    }.items():
        spread = x and f"min {min(x)}, median {np.median(x):g}, mean {np.mean(x):.4g}, max {max(x)}"
        assert found.get(label, []) == spread


def test_a_mistake_that_began_too_late_to_be_refused_is_shown(inspect):
    buffer, obs = ReplayBuffer(99), np.arange(50)
    buffer.add(0, 0, 0, 0, True)
    for _ in range(5):
        buffer.sample(10**6, fields=[])
    with pytest.warns(RuntimeWarning, match="in place"):
        buffer.extend(obs, obs, obs, obs, obs < 0)
    assert "49 steps did not continue" in inspect(buffer).facts["Warning"]


def test_the_page_shows_the_highest_priorities_after_the_ring_has_wrapped(inspect, path):
    frames = noise(26, 9, 12)
    buffer = filled(frames, capacity=10, sampler=RAW, history_length=2, obs_divisor=255)
    buffer.update_priorities([16, 15], [100, 0])
    found = inspect(buffer)
    assert found.facts["Priority"] == "min 0, median 21.5, mean 27.2, max 100"
    assert found.facts["Draws"] == "36.8% go to the top 1 of the steps; effective size 5"
    assert found.facts["Warning"] == "steps with priority 0, which are never drawn: 1"
    assert found.facts["Bytes a step"].startswith(f"{path.stat().st_size / 10:,.0f} in the file")
    assert found.facts["obs"].split(None, 1) == ["uint8", "(2, 9, 12)"]
    assert re.findall(r"Step (\d+)", found.page.text) == ["16", *map(str, range(24, 17, -1))]
    assert "Step 16: age 8, priority 100" in found.page.text
    np.testing.assert_array_equal(found.page.images[:4], frames[[15, 16, 16, 17]])
    assert found.page.bars("Age")[-1] == "8 to 9: 36.76%"
    assert sum(int(bar.split(": ")[1]) for bar in found.page.bars("Priority")) == 9
    assert found.page.bars("Return") == ["3: 3"]


@pytest.mark.parametrize(
    ("shape", "first", "count"),
    [
        ((10, 12), lambda x: x, 1),
        ((1, 4, 10, 12), lambda x: x[0, 0], 4),
        ((10, 12, 4), lambda x: x[..., 0], 4),
        ((10, 12, 3), lambda x: x, 1),
        ((3, 10, 12), lambda x: x.transpose(1, 2, 0), 1),
        ((2, 10, 12, 3), lambda x: x[0], 2),
        ((12, 10, 10), lambda x: x[4], 8),
        ((300, 20), lambda x: x[::2, ::2], 1),
        *[(shape, None, 0) for shape in [(), (0,), (100,), (4, 17), (3, 2, 2), (9, 0, 9)]],
    ],
)
def test_images_are_found_by_shape(inspect, shape, first, count):
    observations = noise(2, *shape)
    images = inspect(filled(observations)).page.images
    assert len(images) == 2 * count
    if count:
        np.testing.assert_array_equal(images[0], first(observations[0]))


def test_floats_are_stretched_and_a_history_of_vectors_is_no_image(inspect):
    image = np.float64([[-1.7e308, np.nan, 1.7e308, 1.7e308 / 255] * 2] * 8)
    assert inspect(filled([image] * 2)).page.images[0][0, :4].tolist() == [0, 0, 255, 128]
    assert not inspect(filled(noise(3, 17), history_length=16)).page.images


def test_odd_and_vector_rewards(inspect):
    rewards = np.float32([[1, 2]] * 9)
    rewards[0, 0], rewards[3:5, 0] = np.nan, [np.inf, -np.inf]
    found = inspect(filled(np.arange(10), rewards))
    assert found.facts["Return[0]"] == "min 3, median 3, mean 3, max 3, 2 not finite"
    assert found.facts["Return[1]"] == "min 6, median 6, mean 6, max 6"
    assert found.facts["Warning"].endswith("NaN or infinite: 3")
    assert found.facts["Priority"].startswith("none")
    assert "Newest steps" in found.page.text
    assert not inspect(filled(np.arange(4), [np.nan] * 3)).page.bars("Return")
    assert inspect(filled(np.arange(4), [0.5] * 3)).page.bars("Return") == ["1.5: 1"]
    assert "and 3 more components" in inspect(filled(np.arange(4), np.ones((3, 9)))).report
    assert "Return" not in inspect(filled(np.arange(4), np.ones((3, 0)))).facts


@pytest.mark.parametrize("errors", [[0, 0], [5e-324, 1e290], [1, 1 + 2e-16], [5e-324, 1e-323]])
def test_extreme_priorities(inspect, errors):
    buffer = filled(np.arange(3), sampler=RAW)
    buffer.update_priorities([0, 1], errors)
    found = inspect(buffer)
    assert not re.search(r"\b(nan|inf)\b", found.report + found.page.text)


def test_compressed_frames_are_shown(inspect):
    frames = np.repeat(noise(1, 32, 32), 9, axis=0)
    frames[:, 0, 0] = range(9)
    packed, raw = (inspect(filled(frames, sampler=RAW, compress=x)) for x in (True, False))
    assert "compress=True" in packed.facts["Settings"]
    np.testing.assert_array_equal(packed.page.images[:2], frames[7:])
    np.testing.assert_array_equal(packed.page.images, raw.page.images)


def test_the_command_in_the_manual_prints_those_lines(tmp_path, monkeypatch, capsys):
    (block,) = (x for x in BLOCKS if x.code.startswith("$ goreplay inspect"))
    command, shown = block.code.removeprefix("$ goreplay ").split("\n", 1)
    monkeypatch.chdir(tmp_path)
    arguments = command.split()
    filled(noise(9, 4, 84, 84), sampler=Prioritized()).save(arguments[1])
    assert main(arguments) == 0
    printed = capsys.readouterr().out
    assert [label for label in facts(printed) if label != "Warning"] == list(facts(shown))
    assert printed.split("\n\n")[-1] == shown.split("\n\n")[-1]
    assert Page(Path(arguments[-1])).images


def test_empty_buffers(inspect):
    cleared = filled(np.arange(5), sampler=RAW)
    cleared.clear()
    for empty in (ReplayBuffer(100), cleared, td_memory.ReplayMemory(100)):
        assert inspect(empty).facts["Steps"].startswith("0 of 100")


def test_names_stay_text(inspect):
    markup, escapes = "<script>alert(1)</script>&amp;", "\x1b]0;x\x07\x9b2J\n\u202e\ud800"
    obs = {markup: noise(8, 8), escapes: (np.ones(3), {"größe": 1j})}
    found = inspect(filled([obs] * 2))
    assert found.page.text.count(f"\nobs['{markup}']\n") == 2  # in the schema and in the step
    assert "größe" in found.report
    memory = td_memory.ReplayMemory(1)
    vars(memory)[escapes] = markup + escapes
    other = inspect(memory)
    assert markup in other.page.text
    for text in (found.report, found.page.source, other.report, other.page.source):
        assert text.replace("\n", "").isprintable()
        assert r"\x1b]0;x\x07\x9b2J\n\u202e" in text


def test_damage_anywhere_is_named_and_writes_no_page(path, capsys):
    filled(noise(9, 2, 8, 8), sampler=RAW).save(path)
    intact, html = path.read_bytes(), path.with_suffix(".html")
    start = 8 + int.from_bytes(intact[:8], "little")
    tensors = json.loads(intact[8:start])
    del tensors["__metadata__"]

    def flipped(at):
        return intact[:at] + bytes([intact[at] ^ 1]) + intact[at + 1 :]

    cases = [(flipped(start + x["data_offsets"][0]), "damaged") for x in tensors.values()]
    cases += [(flipped(start - 20), "damaged"), (intact[:-9], "truncated"), (b"", "truncated")]
    cases += [(flipped(start + tensors["reward"]["data_offsets"][0]), '"reward" fails its check')]
    for data, cause in [*cases, (b"PK\x03\x04" * 99, "zip file")]:
        path.write_bytes(data)
        assert main(["inspect", str(path), "--html", str(html)]) == 1
        report, errors = capsys.readouterr()
        assert cause in errors
        assert not report
        assert not html.exists()


@pytest.mark.unaudited
def test_wrong_links_under_right_checksums_are_named(path, capsys):
    filled(noise(9, 2, 8, 8)).save(path)
    data = bytearray(path.read_bytes())
    start = 8 + int.from_bytes(data[:8], "little")
    tensors = json.loads(data[8:start])
    links = memoryview(data)[start:][slice(*tensors["next"]["data_offsets"])]
    at = data.rindex(zlib.crc32(links).to_bytes(4, "little"))
    links[0] = 2
    data[at : at + 4] = zlib.crc32(links).to_bytes(4, "little")
    path.write_bytes(data)
    assert main(["inspect", str(path)]) == 1
    assert "inconsistent: step 0 links on to step 2, which does not" in capsys.readouterr().err


def test_an_unknown_class_is_named_safely(path, capsys):
    type("Later", (td_memory.ReplayMemory,), {"_KIND": "\x1b[2JLater"})().save(path)
    assert main(["inspect", str(path)]) == 1
    assert r"holds a \x1b[2JLater, which" in capsys.readouterr().err


@pytest.mark.parametrize("special", [False, case(True, needing=POSIX_FILES)])
def test_bad_paths_change_nothing(special, path, tmp_path, capsys):
    for name in (path, tmp_path / "other"):
        filled(np.arange(4)).save(name)
    before = path.read_bytes()
    (tmp_path / "hard").hardlink_to(path)
    if special:
        (tmp_path / "soft").symlink_to(path)
        os.mkfifo(tmp_path / "pipe")
        assert main(["inspect", str(tmp_path / "pipe")]) == 1
    names = set(os.listdir(tmp_path))
    for page in (*names, "", "absent/page.html"):
        assert main(["inspect", str(path), "--html", str(tmp_path / page)]) == 2
        assert repr(str(tmp_path / page)) in capsys.readouterr().err
    assert [main(["inspect", str(tmp_path / x)]) for x in ("", "absent")] == [2, 2]
    assert (path.read_bytes(), set(os.listdir(tmp_path))) == (before, names)


def test_a_failed_write_keeps_the_old_page(path, monkeypatch):
    filled(np.arange(4)).save(path)
    (html := path.with_suffix(".html")).write_text("old")
    monkeypatch.setattr(*SYNC, lambda _: os.close(-1))
    assert main(["inspect", str(path), "--html", str(html)]) == 2
    assert html.read_text() == "old"


@SHARING
def test_frames_that_do_not_fit_go_to_a_file(inspect, path, monkeypatch, capsys):
    folders, create = [], shared.SharedEngine.create
    monkeypatch.setattr(shared.SharedEngine, "create", lambda x: folders.append(x) or create(x))
    buffer, elsewhere = filled(noise(9, 16, 16), sampler=RAW), str(path.parent / "elsewhere")
    images = [inspect(buffer).page.images, inspect(buffer, "--directory", elsewhere).page.images]
    monkeypatch.setattr(free_memory, "available", lambda: (100, "in memory"))
    np.testing.assert_array_equal(images, [inspect(buffer).page.images] * 2)
    assert folders == [elsewhere, str(path.parent.resolve())]
    assert main(["inspect", str(path), "--directory", str(path)]) == 2
    assert "--directory" in capsys.readouterr().err
    td_memory.ReplayMemory().save(path)
    assert main(["inspect", str(path)]) == 2
    assert "100 bytes is available" in capsys.readouterr().err


def test_a_memory_that_was_reset_shows_only_its_stored_steps(inspect):
    memory = mxnet_memory.ReplayMemory(1, 5)
    for t in range(9):
        memory.append(t, 0, t, t in (1, 7))
        if t == 5:
            memory.reset()
    found = inspect(memory).facts
    assert found["Episodes"].startswith("2 (1 ended, 1 unfinished), 1 whole")
    assert found["Return"].startswith("min 13,")


def build_memory(kind, torch):
    """Nine steps in a ring of eight, in episodes of three. Step t has the reward t."""
    module, name = kind.rsplit(".", 1)
    cls, family = getattr(importlib.import_module(module), name), module.rsplit(".")[-1]
    args = SimpleNamespace(gamma=1, priority_weight=1, priority_exponent=1, absolute_error_upper=9)
    arguments = {
        "replay_memory": (8,) if name == "ReplayMemory" else (8, 100, 0),
        "td_memory": (8,),
        "prioritized_memory": (args, 8),
        "mxnet_memory": (1, 8, 1, (4, 84, 84)),
        "utils_memory": (5, 8, 0.5, "cpu"),
    }
    memory, frames = cls(*arguments[family]), noise(13, 84, 84)
    for t in range(9):
        state, after, done = frames[t : t + 4], frames[t + 1 : t + 5], t % 3 == 2
        if family == "replay_memory":
            state, after = (torch.from_numpy(x)[None] / 255 for x in (state, after))
            action, reward = torch.ones(1).to(torch.float8_e5m2), torch.tensor([t]).bfloat16()
            memory.push(state, action, None if done else after, reward)
        elif family == "td_memory":
            memory.add_memory(state, 0, t, done, after, 1)
        elif family == "utils_memory":
            memory.push(torch.from_numpy(frames[t : t + 5]), 0, t, done)
        else:
            memory.append(state, 0, t, *([after] if family == "prioritized_memory" else []), done)
    assert MEMORIES[kind] == cls._VALUES
    return memory


def test_every_class_opens_without_torch(tmp_path):
    torch = pytest.importorskip("torch")
    assert len(MEMORIES) == 7
    for kind in MEMORIES:
        build_memory(kind, torch).save(tmp_path / kind)
    filled(noise(10, 4, 84, 84), range(9), 8, device="meta").save(tmp_path / "buffer")
    program = """
import sys
from goreplay._cli import main
assert not any(main(["inspect", name, "--html", name + ".html"]) for name in sys.argv[1:])
assert "torch" not in sys.modules
"""
    names = [*MEMORIES, "buffer"]
    paths = [tmp_path / name for name in names]
    report = subprocess.check_output([sys.executable, "-Werror", "-c", program, *paths], text=True)
    assert re.findall(r"Return +(.*)", report) == ["min 12, median 16.5, mean 16.5, max 21"] * 8
    assert "device=meta" in report
    assert re.search(r"action +float8_e5m2 +\(1,\)", report)
    for name in MEMORIES:
        page = Page(tmp_path / f"{name}.html")
        np.testing.assert_array_equal(page.images[0], noise(13, 84, 84)[8])
        assert ("\nNone\n" in page.text) == ("replay_memory" in name)


def test_a_container_of_the_programs_own_types(inspect):
    frames, text = noise(3, 9, 9), "<script>\x1b"
    memory = goreplay.deque(maxlen=9, by_value=[list, Plain])
    memory.extend(Step(x, {text: [n]}, Plain(x.T, 0.5), text) for n, x in enumerate(frames))
    found = inspect(memory)
    assert [found.facts[x] for x in ("Class", "Settings", "Items")] == [
        "goreplay.deque",
        "maxlen=9",
        "3",
    ]
    assert found.facts["item.next_state.state"].split() == ["uint8", "(9,", "9)"]
    assert r"item.action['<script>\x1b'][0]" in found.facts
    assert r"'<script>\x1b'" in found.page.text.split("\n")
    assert np.array_equal(found.page.images[:2], [frames[2], frames[2].T])


def test_a_container_of_tensors_needs_no_torch(inspect, monkeypatch):
    torch = pytest.importorskip("torch")
    memory = goreplay.List([None, torch.full((2,), 1.5, dtype=torch.bfloat16)])
    monkeypatch.setitem(sys.modules, "torch", None)
    found = inspect(memory)
    assert (found.facts["Items"], found.facts["item"]) == ("1, and 1 None", "torch.bfloat16  (2,)")
    assert "[1.5, 1.5]" in found.page.text


def test_arrays_and_trees(inspect):
    rows = goreplay.zeros((10**9, 9, 9), np.uint8)
    rows[1] = noise(9, 9)
    found = inspect(rows)
    assert found.facts["array 0"] == "uint8  (1000000000, 9, 9)"
    assert np.array_equal(found.page.images, [rows[1]])
    grid, small = goreplay.zeros((3, 40, 4, 32, 32), np.uint8), goreplay.zeros((70, 9))
    for array in (grid, small):
        array[1] = 1
        assert inspect(array).facts["array 0"] == f"{array.dtype}  {array.shape}"
    tree, minima = trees.SumTree(4), trees.MinSegmentTree(4)
    assert inspect(tree).facts["Items"] == "0, and 4 None"
    tree.add([1.0, 5.0, 3.0], ["a", "b", "c"])
    found = inspect(tree)
    assert found.facts["Priority"] == "min 1, median 3, mean 3, max 5"
    assert re.findall(r"Item (\d), priority", found.page.text) == ["1", "2", "0"]
    minima[2] = -1.0
    assert inspect(minima).facts["Leaves"] == "1 of 4 are set"


def test_a_tree_that_is_larger_than_a_header(inspect):
    tree = trees.SumTree(2**17)
    tree.add([1.0, 5.0], [np.zeros(4096, np.uint8), "b"])
    assert inspect(tree).facts["Items"] == "2, and 131,070 None"


def test_a_sharded_checkpoints_folder_is_recognized(tmp_path, capsys):
    (shard := tmp_path / "generation-0123456789abcdef" / "shard-0.safetensors").parent.mkdir()
    filled(np.arange(4)).save(shard)
    assert main(["inspect", str(tmp_path)]) == 2
    assert f"one shard's file at a time, such as {str(shard)!r}" in capsys.readouterr().err


def test_removed_steps_are_left_out_and_cut_their_episodes(inspect):
    buffer = filled(np.arange(10), [1, 1, 1, 2, np.nan, 2, 3, 3, 3], sampler=RAW, max_draws=1)
    buffer.remove([4])
    buffer.sample(2)
    found = inspect(buffer).facts
    assert found["Steps"].startswith("8 of 100")
    assert (found["Removed"], found["Spent"]) == ("1 steps", "2 steps")
    assert found["Episodes"] == "4 (3 terminated, 1 broken off), 2 whole"
    assert found["Return"] == "min 3, median 6, mean 6, max 9"
    assert "Warning" not in found
