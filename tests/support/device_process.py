"""The pytest plugin behind the fixture `second_device`.

A simulated device changes autograd, DataLoader and `torch.accelerator` for the rest of its process.
So each file's tests that use it run in a pytest of their own, whose reports are passed on.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

_REPORTS = pytest.StashKey[dict]()


def pytest_addoption(parser):
    parser.addoption(
        "--second-device",
        help='run the tests of devices in this process, on "sim" or a real device such as "cuda:0"',
    )
    parser.addoption("--write-reports", help="the file in which another pytest expects the reports")


@pytest.fixture
def second_device(request):
    """A torch.device other than the CPU: that of simulated_device.py, unless another is named."""
    torch = pytest.importorskip("torch")
    if (name := request.config.getoption("--second-device")) != "sim":
        return torch.device(name)
    if not hasattr(torch._C, "_acc"):
        pytest.skip("needs a torch that can simulate a device")
    from support import simulated_device

    return simulated_device.register()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if path := item.config.getoption("--write-reports"):
        data = item.config.hook.pytest_report_to_serializable(config=item.config, report=report)
        with open(path, "a") as file:
            print(json.dumps(data), file=file)
    return report


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item, nextitem):
    if item.config.getoption("--second-device") or not _uses_device(item):
        return None
    reports = item.config.stash.setdefault(_REPORTS, {})
    if item.nodeid not in reports:
        reports |= _run([x for x in item.session.items if x.path == item.path and _uses_device(x)])
    item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    for report in reports[item.nodeid]:
        item.ihook.pytest_runtest_logreport(report=report)
    item.session._setupstate.teardown_exact(nextitem)  # what the test before left for this one
    item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
    return True


def _uses_device(item):
    return "second_device" in getattr(item, "fixturenames", ())


def _run(items):
    """The reports of these tests, by their ids. A test that its process did not finish fails."""
    config, reports = items[0].config, {item.nodeid: [] for item in items}
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "reports")).touch()
        command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "--second-device=sim"]
        command += [f"--write-reports={path}", f"--tb={config.option.tbstyle}", *reports]
        ran = subprocess.run(command, cwd=config.rootpath, capture_output=True, text=True)
        for data in map(json.loads, path.read_text().splitlines()):
            report = config.hook.pytest_report_from_serializable(config=config, data=data)
            if isinstance(report.longrepr, list):  # a skip's tuple, after JSON
                report.longrepr = tuple(report.longrepr)
            reports[report.nodeid].append(report)
    for item in items:
        if not any(report.when == "teardown" for report in reports[item.nodeid]):
            text = f"Its process ended with {ran.returncode}.\n{ran.stdout}{ran.stderr[:2000]}"
            failure = pytest.TestReport(item.nodeid, item.location, {}, "failed", text, "call")
            reports[item.nodeid] = [failure]
    return reports
