"""`--expect-skips` fails a run in which a test was skipped for a reason that is not listed here."""

import re
import sys

import pytest

from support.platforms import INTEL_MAC, QEMU

pytest.register_assert_rewrite("support.device_kit")
pytest_plugins = ["support.audits", "support.device_process"]

ANYWHERE = ["needs a GPU", "needs the originals"]
OPTIONAL = (
    "ale_py|cv2|gymnasium|hypothesis|ray|safetensors|scipy|setuptools|stable_baselines3|torch"
)
EXPECTED = {
    "dev": ANYWHERE + ["could not import 'minari': .*"] * (sys.version_info < (3, 11)),
    "numpy": [
        *ANYWHERE,
        rf"could not import '[\w.]+': No module named '({OPTIONAL}|torchrl|tqdm)'",
        "module 'setuptools' has __version__ .*",  # the one that comes with Python 3.10 and 3.11
        "NumPy 1 cannot unpickle .*",
    ],
    "oldest": [
        *ANYWHERE,
        r"could not import '(ale_py|cv2|minigrid|pettingzoo|safetensors|scipy|stable_baselines3).*",
        "could not import 'ray'.*",  # the behaviour tests still run on the other kinds of buffer
        "module 'torch' has __version__ .*",
        "needs a torch that can simulate a device",
        "NumPy 1 cannot unpickle .*",
    ],
}
# What each platform may lack. support/platforms.py has the marks.
NOT_LINUX = "shared buffers|ulimit -v|/proc|glibc 2.33|Landlock"
LACKING = {
    "linux": ["needs (Windows|glibc 2.33|Landlock)"],
    "darwin": [f"needs (Windows|{NOT_LINUX})", "reads ELF"],
    "win32": [
        f"needs ({NOT_LINUX}|fork|POSIX signals|POSIX files|symbolic links)",
        "needs the program (git|patch)",
        "reads ELF|uses shell scripts as programs",
    ],
}[sys.platform]
# A forked child cannot load Go on an Intel Mac, nor under qemu.
if INTEL_MAC or QEMU:
    LACKING.append("needs (fork|ulimit -v)")
if QEMU:
    LACKING.append("needs a measure of its own memory")


@pytest.fixture
def one_thread():
    """Torch's threads spin while they wait, which is slow on a busy machine."""
    torch = pytest.importorskip("torch")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def pytest_addoption(parser):
    parser.addoption("--expect-skips", choices=EXPECTED, help="what this environment has installed")


def pytest_sessionfinish(session):
    environment = session.config.getoption("--expect-skips")
    if environment is None or hasattr(session.config, "workerinput"):
        return
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    for report in reporter.stats.get("skipped", []):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        if not re.fullmatch("|".join(EXPECTED[environment] + LACKING), reason):
            reporter.write_line(f"\nUNEXPECTED SKIP {report.nodeid}: {reason}", red=True)
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
