"""`goreplay check --run` as a command: its arguments, its output, and what it leaves behind."""

import os
import subprocess
import sys
import tempfile
from array import array
from pathlib import Path

import pytest

from goreplay._cli.check.measured import comparing, launching, trial
from goreplay._cli.check.measured.jobs import Job, Memory, Option, Result, Site
from goreplay._cli.check.measured.project import Files
from goreplay._cli.check.measured.replay_lines import ReplayLines
from goreplay._cli.check.source import Edit
from support.check_kit import ANY_TOOL, apply, check
from support.platforms import PROC, SYMLINKS
from support.run_kit import measure, program

ARRAY = "a = np.zeros((100_000, 4, 48, 48), np.uint8)\n"
PAYING = program(ARRAY, "a[t] = s", "learn(a[np.random.randint(t, size=16)])")


def test_a_module_runs_with_its_arguments_and_changes_no_file(tmp_path, monkeypatch):
    project, temporary = tmp_path / "my project", tmp_path / "temporary"
    (project / "agent").mkdir(parents=True)
    temporary.mkdir()
    (tmp_path / "data.txt").write_text("beside")
    (project / "model.pt").write_text("trained")
    (project / "agent" / "train.py").write_text(
        "import os, sys\n"
        "assert sys.argv[1:] == ['--diff', '--seconds', 'x y'], sys.argv\n"
        "assert os.name == 'nt' or open('../data.txt').read() == 'beside'\n"
        "assert open('model.pt').read() == 'trained'\n"
        "open('model.pt', 'w').write('untrained')\n"
        "os.mkdir('logs')\n"
        "print('chatter')\n" + PAYING
    )
    files = {x: x.is_file() and x.read_bytes() for x in project.rglob("*")}
    monkeypatch.chdir(project)
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    result = check("--run", "-m", "agent.train", "--diff", "--seconds", "x y")
    report = result.out.decode()
    assert result.status == 0, result.err
    assert report.startswith("921.6 MB ")
    assert report.splitlines()[0].endswith(", same samples")
    assert "chatter" not in report
    assert {x: x.is_file() and x.read_bytes() for x in project.rglob("*")} == files
    [patch] = temporary.iterdir()
    assert patch.name in report
    apply(ANY_TOOL, project, patch.read_bytes())
    assert "goreplay.zeros(" in (project / "agent" / "train.py").read_text()


@SYMLINKS
@pytest.mark.parametrize(
    ("line", "is_stopped"),
    [
        ("open('large.pt', 'w').write('x')", False),
        ("open(os.path.dirname(__file__) + '/small.pt', 'w').write('x')", False),
        ("open(sys.argv[1].partition('=')[2], 'w').write('x')", False),
        ("open('large.pt', 'a').write('x')", True),
        ("open('../beside/old.pt', 'w')", True),
        ("os.replace('small.pt', '../beside/old.pt')", True),
        ("shutil.rmtree(os.path.realpath('../beside'))", True),
    ],
)
def test_a_run_cannot_change_a_file_through_a_link_or_its_full_path(
    line, is_stopped, tmp_path, monkeypatch
):
    project = tmp_path / "project"
    files = {"project/large.pt": "large" * 999, "project/small.pt": "small", "beside/old.pt": "old"}
    for name, text in {**files, "project/train.py": f"import os, shutil, sys\n{line}"}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(launching, "_MOST_BYTES", 1000)
    monkeypatch.chdir(project)
    result = check("--run", project / "train.py", f"--save={project / 'small.pt'}")
    assert ("does not let a run change" if is_stopped else "no list, deque") in result.err
    assert {name: (tmp_path / name).read_text() for name in files} == files


@PROC
def test_an_endless_program_is_stopped_with_all_that_it_started(tmp_path, monkeypatch):
    record = tmp_path / "processes"
    text = (
        "import os, signal, subprocess, sys, time\n"
        "signal.signal(signal.SIGTERM, signal.SIG_IGN)\n"
        "sleep = [sys.executable, '-c', 'import time; time.sleep(60)']\n"
        "others = [subprocess.Popen(sleep, start_new_session=x, env={}).pid for x in (0, 1)]\n"
        f"open({str(record)!r}, 'w').write(' '.join(map(str, [os.getpid(), *others])))\n"
        "time.sleep(60)\n"
    )
    result = measure(tmp_path, monkeypatch, text, "--seconds", "1")
    assert (result.status, result.out) == (2, b"")
    assert "no list, deque or array grew" in result.err
    processes = record.read_text().split()
    assert len(processes) == 3
    for process in processes:
        # A process that has ended has no command line, even before it is collected.
        waiting = f"while grep -qs . /proc/{process}/cmdline; do sleep 0.05; done"
        subprocess.run(["sh", "-c", waiting], timeout=20, check=True)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("\nimport absent", "any edit: ModuleNotFoundError at `import absent` in train.py, line 2"),
        ("import argparse; argparse.ArgumentParser().error('no --env')", "error: no --env"),
        (program(ARRAY, "a[t] = s", "pass"), "stored 240 steps in `a` (train.py, line 19), but"),
    ],
    ids=["raises", "exits", "never samples"],
)
def test_a_program_that_cannot_be_measured_is_told_why(text, said, tmp_path, monkeypatch):
    result = measure(tmp_path, monkeypatch, text)
    assert (result.status, result.out) == (2, b"")
    assert said in result.err


def test_a_program_that_ends_too_soon_is_not_told_to_use_seconds(tmp_path, monkeypatch):
    assert "Have it train for longer" in measure(tmp_path, monkeypatch, "").err


def test_our_option_after_the_script_is_pointed_out(tmp_path, monkeypatch):
    (tmp_path / "train.py").write_text("import argparse; argparse.ArgumentParser().parse_args()")
    monkeypatch.chdir(tmp_path)
    assert "put it before the script" in check("--run", "train.py", "--diff").err


def test_a_program_that_never_repeats_itself_is_still_verified(tmp_path, monkeypatch):
    text = program(
        ARRAY + "import os\nfresh = np.random.default_rng(list(os.urandom(8)))\n",
        "a[t] = s",
        "batch = a[fresh.integers(t, size=16)]\nlearn(batch)",
    )
    report = " ".join(measure(tmp_path, monkeypatch, text).out.decode().split())
    assert "goreplay.zeros(" in report
    assert "same reads" in report
    assert "Two runs of your program differ" in report


def test_a_batch_that_the_edit_would_change_keeps_the_patch_back(tmp_path, monkeypatch):
    text = program(
        ARRAY + "def is_real(x):\n    return type(x) is np.ndarray\n",
        "a[t] = s",
        "i = np.random.randint(t, size=16)\nbatch = a[i] + is_real(a)\nlearn(batch)",
    )
    result = measure(tmp_path, monkeypatch, text, "--diff")
    assert (result.status, result.out) == (2, b"")
    assert "batch number 1 differs" in result.err


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--run", "absent.py"], "absent.py does not exist"),
        (["--run", "python", "absent.py", "--help"], "absent.py does not exist"),
        (["absent.py", "--run"], "name the script that you start training with"),
        (["--run", "train.ipynb"], "nbconvert"),
    ],
)
def test_the_script_is_checked_before_anything_runs(words, said):
    result = check(*words)
    assert (result.status, said in result.err) == (2, True)


@pytest.mark.parametrize(
    "words", [["--run"], ["--seconds", "3", "a.py"], ["--seconds", "nan", "--run", "a.py"]]
)
def test_wrong_arguments_are_refused(words):
    with pytest.raises(SystemExit, match="2"):
        check(*words)


def test_the_help_says_that_the_program_really_runs():
    command = [sys.executable, "-m", "goreplay", "check", "--help"]
    text = subprocess.run(
        command, capture_output=True, text=True, check=True, env=os.environ
    ).stdout
    assert "REALLY RUNS" in " ".join(text.split())


@pytest.mark.parametrize(
    ("before", "after", "speed_up", "pays"),
    [
        (200e6, 100e6, 1, True),
        (190e6, 95e6, 1, False),
        (1e9, 0.51e9, 1.4, False),
        (1e6, 1e6, 1.5, True),
        (1e6, 1.1e6, 9, False),
        (300e6, 60e6, 0.7, False),
        (300e6, 50e6, 0.1, True),
    ],
)
def test_what_pays(before, after, speed_up, pays):
    outcome = trial.Outcome(Option(after, False, False), times=comparing.Times(speed_up, 1, 10))
    assert trial.pays(Memory([], before, 0, 0, 0, False), outcome) is pays


def test_the_batch_is_timed_and_the_network_is_not(tmp_path):
    (path := tmp_path / "agent.py").write_text(
        "def update(self, m):\n"
        "    i = np.random.randint(9, size=4)\n"
        "    s = m[i]\n"
        "    s = torch.FloatTensor(s).to(self.device)\n"
        "    a = self.policy.sample(s)\n"
        "    q = self.Q1(s)\n"
        "    y = s * 2\n"
    )
    lines = ReplayLines(Files(), {}, [Site(path, (3, 8, 3, 9), "")])
    assert sorted(line for _, line in lines.timed) == [2, 3, 4]
    assert lines.shown()[path, 5] == ("s",)


def test_lines_that_an_edit_merges_do_not_count_as_more_progress(tmp_path):
    (path := tmp_path / "a.py").write_text("a = 1\nb = 2\nc = 3\nd = 4\n")
    run = trial.Trial.__new__(trial.Trial)
    run.files, run._job = Files(), Job(1, timed={(path, 2), (path, 3)})
    job, moved, _ = run._job_for({path: [Edit(0, 0, "import x\n"), Edit(6, 17, "b, c = x")]})
    assert job.timed == {(path, 3)}
    assert [old for old, new in moved.items() if new == (path, 3)] == [(path, 2)]


def log(steps, lines, push, sample, disturbed=()):
    """A run that pushes at every step, and samples at every fourth from step 400."""
    result, now = Result(lines=[(Path("a.py"), x) for x in lines]), 0
    for step in range(steps):
        for line, took in [(0, push), (1, sample)][: 1 + (step >= 400 and step % 4 == 0)]:
            took *= 50 if step in disturbed else 1
            result.times += array("d", (line, now, took, took))
            now += took
        now += 10
    return result


def test_runs_are_compared_over_the_same_steps_of_training():
    before, after = log(1000, [1, 2], 1, 36), log(3000, [2, 3], 2, 2, disturbed=range(800, 830))
    moved = {(Path("a.py"), x): (Path("a.py"), x + 1) for x in (1, 2)}
    times = comparing.times(before, after, moved)
    assert times.speed_up == pytest.approx(40 / 10)
    assert times.change == pytest.approx(-30 / 80)
