"""`--expect-skips` fails a run in which a test was skipped for a reason that is not listed here."""

import re

import pytest

ANYWHERE = ["needs a GPU", "needs the originals"]
OPTIONAL = (
    "ale_py|cv2|gymnasium|hypothesis|ray|safetensors|scipy|setuptools|stable_baselines3|torch"
)
EXPECTED = {
    "dev": ANYWHERE,
    "numpy": [
        *ANYWHERE,
        rf"could not import '[\w.]+': No module named '({OPTIONAL}|torchrl|tqdm)'",
        "module 'setuptools' has __version__ .*",  # the one that comes with Python 3.10 and 3.11
        "NumPy 1 cannot unpickle .*",
    ],
}


def pytest_addoption(parser):
    parser.addoption("--expect-skips", choices=EXPECTED, help="what this environment has installed")


def pytest_sessionfinish(session):
    environment = session.config.getoption("--expect-skips")
    if environment is None or hasattr(session.config, "workerinput"):
        return
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    for report in reporter.stats.get("skipped", []):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        if not re.fullmatch("|".join(EXPECTED[environment]), reason):
            reporter.write_line(f"\nUNEXPECTED SKIP {report.nodeid}: {reason}", red=True)
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
