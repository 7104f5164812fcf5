"""The warning of a buffer that will not fit. One that a test does not expect is an error."""

import os
import re
import types

import numpy as np
import pytest

from goreplay import ReplayBuffer, ReplayMemory, deque
from support.platforms import FORK, PROC
from support.safety_kit import fill, in_child, observation

pytestmark = PROC
GB, CAPACITY, ITEMS = 10**9, 1_000_000, 125  # a step takes a little over 1,000 bytes


@pytest.fixture(autouse=True)
def system(tmp_path, monkeypatch):
    """A function that writes the files of a made-up system, which starts with 100 GB free."""

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    monkeypatch.setattr("goreplay._native.system.linux._PROC", tmp_path / "proc")
    write(free(100 * GB))
    return write


def free(size):
    return {"proc/meminfo": f"MemTotal: 999999999 kB\nMemAvailable: {int(size) // 1024} kB"}


def by_add(steps=300, **options):
    return fill(ReplayBuffer(CAPACITY, **options), range(steps), ITEMS)


def by_add_vector():
    buffer = ReplayBuffer(CAPACITY)
    for n in range(300):
        obs = np.stack([observation(n, ITEMS)] * 2)
        buffer.add_vector(obs, [0, 0], [0, 0], obs + 1, [False] * 2, where=[True, False])


def by_push():
    memory = ReplayMemory(CAPACITY)
    for n in range(300):
        memory.push(observation(n, ITEMS), n, observation(n + 1, ITEMS), 0.0)


@pytest.mark.parametrize("kind", [ReplayBuffer, deque])
def test_large_frames_that_compress_well_get_no_warning_until_they_stop_doing_so(kind, system):
    system(free(3 * GB))
    rng = np.random.default_rng(0)
    if kind is deque:
        add = deque(maxlen=CAPACITY, compress=True).append
    else:
        buffer = ReplayBuffer(CAPACITY, compress=True)

        def add(step):
            buffer.add(*step)

    screens = np.zeros((2, 210, 160, 3), np.uint8)

    def play(steps, changed):
        for _ in range(steps):
            screens[0] = screens[1]
            screens[1].ravel()[:changed] = rng.integers(256, size=changed)
            add((screens[0], 0, 0, screens[1], False))

    play(600, 200)
    with pytest.warns(RuntimeWarning, match="the rest will take"):
        play(600, 30_000)


@pytest.mark.parametrize("grow", [by_add, by_add_vector, by_push])
def test_it_comes_once_with_numbers_and_only_if_the_rest_will_not_fit(grow, system):
    system(free(1.3 * GB))
    grow()
    system(free(0.9 * GB))
    with pytest.warns(RuntimeWarning) as caught:
        grow()
    [warning] = caught
    assert re.search(
        r"holds 64 of its 1,000,000 steps\. At 1,[01]\d\d bytes a step the rest will take 1\.1 GB, "
        r"and 900\.0 MB is available in memory\. .*directory=",
        str(warning.message),
    )
    assert warning.filename.endswith((__file__, "safety_kit.py"))


def test_memory_that_others_take_later_is_noticed(system):
    buffer = by_add()
    system(free(0.5 * GB))
    with pytest.warns(RuntimeWarning, match="500.0 MB"):
        fill(buffer, range(300, 700), ITEMS)


def test_the_first_stacks_of_many_environments_are_no_measure(system):
    def grow():
        buffer, frames = ReplayBuffer(CAPACITY), np.arange(128)[:, None] * 100 + np.arange(4)
        for n in range(4):
            obs, zeros = np.repeat(frames[..., None] + n, ITEMS, axis=2), np.zeros(128)
            buffer.add_vector(obs, zeros, zeros, obs + 1, zeros)

    system(free(1.3 * GB))
    grow()
    system(free(0.9 * GB))
    with pytest.warns(RuntimeWarning, match="1.1 GB"):
        grow()


@FORK
def test_one_process_warns_for_all(system):
    system(free(0.5 * GB))
    buffer = ReplayBuffer(CAPACITY, shared=True)

    def grow():
        with pytest.warns(RuntimeWarning, match="will take"):
            fill(buffer, range(100), ITEMS)

    in_child(grow)
    fill(buffer, range(1000, 1500), ITEMS)


def cgroup_v2(root):
    return {
        "proc/self/cgroup": "0::/jobs/mine",
        "proc/self/mountinfo": f"30 23 0:26 / {root}/v2 rw shared:4 - cgroup2 cgroup2 rw",
        "v2/jobs/mine/memory.max": "max",
        "v2/jobs/memory.max": 2 * GB,
        "v2/jobs/memory.current": 19 * GB // 10,
        "v2/jobs/memory.stat": f"anon 5\nactive_file {GB // 10}\ninactive_file {GB // 5}",
    }


def cgroup_v1(root):
    """As in a container, which mounts only its own group."""
    return {
        "proc/self/cgroup": "5:cpu,cpuacct:/other\n4:memory:/pods/mine\n0::/",
        "proc/self/mountinfo": (
            f"31 23 0:27 /other {root}/cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
            f"32 23 0:28 /pods/mine {root}/v1 rw - cgroup cgroup rw,memory"
        ),
        "v1/memory.limit_in_bytes": 2 * GB,
        "v1/memory.usage_in_bytes": 19 * GB // 10,
        "v1/memory.stat": f"inactive_file 7\ntotal_inactive_file {3 * GB // 10}",
    }


@pytest.mark.parametrize("files", [cgroup_v1, cgroup_v2])
def test_a_cgroup_limit_counts_and_its_cache_does_not(files, system, tmp_path):
    system(files(tmp_path))
    with pytest.warns(RuntimeWarning, match=r"400\.0 MB is available .* cgroup limit of 2\.0 GB"):
        by_add()


def test_a_system_that_does_not_say_is_no_error(system):
    system({"proc/meminfo": "?", "proc/self/cgroup": "?"})
    by_add()


def test_under_a_directory_frames_count_against_the_disk(system, tmp_path, monkeypatch):
    space = types.SimpleNamespace(f_bavail=1_300_000, f_frsize=1000)
    monkeypatch.setattr(os, "fstatvfs", lambda _: space)
    system(free(0.2 * GB))
    by_add(directory=tmp_path)
    space.f_bavail = 900_000
    with pytest.warns(RuntimeWarning, match=r"1\.0 GB, and 900\.0 MB is available on the disk"):
        by_add(directory=tmp_path)
    system(free(0.01 * GB))
    with pytest.warns(RuntimeWarning, match="available in memory") as caught:
        by_add(directory=tmp_path)
    assert "directory=" not in str(caught[0].message)
