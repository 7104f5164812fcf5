"""The build finds Go and a C compiler, fetches those that are missing, and says why it cannot."""

import base64
import http.server
import io
import os
import socket
import subprocess
import sys
import sysconfig
import threading
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
sys.path.append(str(ROOT))
from pybuild import BuildError, fetching, proxies, target, toolchain  # noqa: E402

VERSION = "v0.0.1-go1.26.0.linux-amd64"
SCRIPT = "#!/bin/sh\necho go version go{} linux/amd64\n"


def zipped(files):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return data.getvalue()


def module(script):
    names = ("bin/go", "pkg/tool/linux_amd64/compile")
    return zipped({f"golang.org/toolchain@{VERSION}/{name}": script for name in names})


MODULE = module(SCRIPT.format("1.26.0"))


class Proxy(http.server.BaseHTTPRequestHandler):
    """Has the module under /good, another under /forged, and a page of text under /portal.

    A folder whose name is a number answers with that status.
    """

    def do_GET(self):
        self.server.requests.append(self.headers.get("Authorization"))
        folders = {"good": MODULE, "forged": module("rm"), "portal": b"Please log in"}
        files = {f"/{x}/golang.org/toolchain/@v/{VERSION}.zip": y for x, y in folders.items()}
        folder = self.path.split("/")[1]
        self.send_response(200 if self.path in files else int(folder) if folder.isdigit() else 404)
        self.end_headers()
        self.wfile.write(files.get(self.path, b""))

    def log_message(self, *_):
        pass


@pytest.fixture
def proxy(monkeypatch, tmp_path):
    """A machine with nothing on its PATH but a `cc`, and a module proxy on loopback."""
    if os.name == "nt":
        pytest.skip("uses shell scripts as programs")
    checksum = fetching.module_checksum(zipfile.ZipFile(io.BytesIO(MODULE)))
    (tmp_path / "sums").write_text(f"golang.org/toolchain {VERSION} {checksum}\n")
    monkeypatch.setattr(fetching, "CHECKSUMS", tmp_path / "sums")
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    monkeypatch.setattr("sys.platform", "linux")
    (tmp_path / "cc").touch(0o755)
    with http.server.HTTPServer(("127.0.0.1", 0), Proxy) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
        settings = {"PATH": tmp_path, "XDG_CACHE_HOME": tmp_path / "cache", "no_proxy": "*"}
        settings |= {"GOPROXY": f"{server.url}/good", "CC": "", "GOREPLAY_FETCH_GO": ""}
        settings |= {"GOENV": "off", "GONOPROXY": "", "GOPRIVATE": "", "GOAUTH": ""}
        for name, value in settings.items():
            monkeypatch.setenv(name, str(value))
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def go_version():
    env = os.environ | toolchain.toolchain_variables()
    return subprocess.check_output(["go", "version"], env=env, text=True).split()[2]


@pytest.mark.parametrize("own", [None, "1.19.8", "1.9"])
def test_a_go_that_is_missing_or_too_old_is_fetched_once(own, proxy, tmp_path, capsys):
    if own:
        (tmp_path / "go").write_text(SCRIPT.format(own))
        (tmp_path / "go").chmod(0o755)
    assert [go_version(), go_version()] == ["go1.26.0"] * 2
    assert len(proxy.requests) == capsys.readouterr().err.count("Fetching") == 1
    [root] = (tmp_path / "cache/goreplay").iterdir()
    assert os.access(root / "pkg/tool/linux_amd64/compile", os.X_OK)


def test_a_go_that_is_new_enough_is_used(proxy, tmp_path):
    (tmp_path / "go").write_text(SCRIPT.format("1.100rc1"))
    (tmp_path / "go").chmod(0o755)
    assert (go_version(), proxy.requests) == ("go1.100rc1", [])


def test_each_proxy_is_tried_in_turn_with_its_own_password(proxy, monkeypatch):
    private = proxy.url.replace("://", "://me:p%40ss@")
    monkeypatch.setenv("GOPROXY", f"{proxy.url}/absent,{private}/good/|direct")
    assert go_version() == "go1.26.0"
    assert proxy.requests == [None, f"Basic {base64.b64encode(b'me:p@ss').decode()}"]


@pytest.mark.parametrize("first", ["{}/410,", "{}/403|", "{}/500 | ", " ,,", "file:///absent,"])
def test_the_next_proxy_is_tried_where_go_would(first, proxy, monkeypatch):
    monkeypatch.setenv("GOPROXY", f"{first.format(proxy.url)}{proxy.url}/good,off,nonsense")
    monkeypatch.setenv("GOPRIVATE", "golang.org/x,golang.org/toolchain/more,*chain")
    assert go_version() == "go1.26.0"


def test_a_proxy_that_cannot_be_reached_is_passed_over_only_before_a_bar(proxy, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        first = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        monkeypatch.setattr(fetching, "_TIMEOUT_SECONDS", 5)
        monkeypatch.setenv("GOPROXY", f"{first},{proxy.url}/good")
        with pytest.raises(BuildError, match="cannot download"):
            go_version()
        monkeypatch.setenv("GOPROXY", f"{first}|{proxy.url}/good")
        assert go_version() == "go1.26.0"


def test_a_password_from_netrc_goes_only_to_its_host_and_over_https(proxy, monkeypatch, tmp_path):
    def login(url):
        return proxies.request(url).get_header("Authorization")

    (tmp_path / "netrc").write_text("machine a.test login me password pw\ndefault login all\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    assert login("https://a.test/x") == f"Basic {base64.b64encode(b'me:pw').decode()}"
    assert login("http://a.test/x") is login("https://b.test/x") is None
    monkeypatch.setenv("GOAUTH", "off")
    assert login("https://a.test/x") is None


@pytest.mark.parametrize(
    ("system", "variables", "file"),
    [
        ("linux", {}, ".config/go/env"),
        ("linux", {"XDG_CONFIG_HOME": "settings"}, "settings/go/env"),
        ("darwin", {"XDG_CONFIG_HOME": "settings"}, "Library/Application Support/go/env"),
        ("linux", {"GOENV": "chosen"}, "chosen"),
    ],
)
def test_a_proxy_from_go_env_w_counts_unless_the_variable_is_set(
    system, variables, file, proxy, monkeypatch, tmp_path
):
    monkeypatch.setattr(fetching, "_DEFAULT_PROXY", f"{proxy.url}/portal")
    monkeypatch.setattr("sys.platform", system)
    for name in ("GOENV", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(name, raising=False)
    for name, path in {"HOME": "", **variables}.items():
        monkeypatch.setenv(name, str(tmp_path / path))
    monkeypatch.setenv("GOPROXY", "")
    assert fetching._download(VERSION) == b"Please log in"
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_text(f"GONOPROXY=x\nGOPROXY={proxy.url}/good,direct\nGOSUMDB=off\n")
    assert fetching._download(VERSION) == MODULE
    monkeypatch.setenv("GOPROXY", f"{proxy.url}/portal")
    assert fetching._download(VERSION) == b"Please log in"


@pytest.mark.parametrize(
    ("name", "value", "message", "requests"),
    [
        ("GOPROXY", "{}/forged", "has the checksum h1:.*thrown away", 1),
        ("GOPROXY", "{}/portal", "has the checksum none", 1),
        ("GOPROXY", "{}/absent,direct", "404.*Set GOPROXY", 1),
        ("GOPROXY", "off,{}/good", "GOPROXY says 'off'", 0),
        ("GOPROXY", "{0}/403,{0}/good", "403.*Set GOPROXY", 1),
        ("GOPROXY", "{0}/401,{0}/good", "401", 1),
        ("GOPROXY", "{0}/404|{0}/500,|{0}/good", "404.*500", 2),
        ("GOPROXY", "{0}/forged|{0}/good", "thrown away", 1),
        ("GOPROXY", "{}/good,of", "'of', which is no", 0),
        ("GOPROXY", " , ", "names no proxy", 0),
        ("GOPRIVATE", "example.com,*.org/", "GONOPROXY=none", 0),
        ("GOREPLAY_FETCH_GO", "0", "GOREPLAY_FETCH_GO is 0: install Go", 0),
        ("CC", "absent-cc -O2", "CC is `absent-cc -O2`", 0),
    ],
)
def test_a_failure_says_what_to_do_and_caches_nothing(
    name, value, message, requests, proxy, monkeypatch, tmp_path
):
    monkeypatch.setenv(name, value.format(proxy.url.replace("://", "://me:secret@")))
    with pytest.raises(BuildError, match=message) as caught:
        go_version()
    assert "secret" not in str(caught.value)
    assert len(proxy.requests) == requests
    assert not (tmp_path / "cache").exists()


def test_a_platform_with_no_checksum_is_named(proxy, monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "riscv64")
    with pytest.raises(BuildError, match="cannot be fetched for linux-riscv64"):
        go_version()


def test_zig_is_required_only_without_a_c_compiler(proxy, tmp_path):
    assert toolchain.missing_requirements() == []
    (tmp_path / "cc").unlink()
    assert toolchain.missing_requirements() == [toolchain.ZIG]


def test_windows_without_go_is_told_how_to_install_it(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("GOPROXY", "off")
    monkeypatch.setattr("sys.platform", "win32")
    with pytest.raises(BuildError, match=r"winget install GoLang\.Go.*go\.dev/dl"):
        fetching.fetched_go()


@pytest.mark.parametrize(
    ("machine", "usable"),
    [
        ("x86_64-w64-mingw32", True),
        ("x86_64-w64-windows-gnu", True),
        ("x86_64-pc-windows-msvc", False),
        ("x86_64-pc-cygwin", False),
        ("i686-w64-mingw32", False),
    ],
)
def test_windows_gets_zig_unless_go_can_use_its_compiler(
    machine, usable, proxy, monkeypatch, tmp_path
):
    (tmp_path / "cc").write_text(f"#!/bin/sh\necho {machine}\n")
    monkeypatch.setattr("shutil.which", {"cc": tmp_path / "cc"}.get)
    monkeypatch.setattr("sys.platform", "win32")
    assert toolchain.missing_requirements() == ([] if usable else [toolchain.ZIG])


def test_a_mac_whose_compiler_is_only_a_stub_is_told_how_to_get_one(proxy, monkeypatch, tmp_path):
    (tmp_path / "go").write_text(SCRIPT.format("1.26.0"))
    (tmp_path / "go").chmod(0o755)
    monkeypatch.setattr("sys.platform", "darwin")
    (tmp_path / "cc").write_text("#!/bin/sh\necho arm64-apple-darwin24.0.0\n")
    assert toolchain.toolchain_variables() == {"CC": "cc"}
    (tmp_path / "cc").write_text("#!/bin/sh\necho No developer tools were found >&2; exit 1\n")
    with pytest.raises(BuildError, match="xcode-select --install"):
        toolchain.toolchain_variables()


@pytest.mark.parametrize(("machine", "for_go"), [("x86_64", "amd64"), ("arm64", "arm64")])
def test_a_mac_builds_for_the_processor_of_its_python(machine, for_go, monkeypatch):
    monkeypatch.delenv(target.CROSS_PREFIX, raising=False)
    sysconfig.get_paths()  # which can load its data only under the real platform's name
    monkeypatch.setattr("platform.machine", lambda: machine)
    monkeypatch.setattr("sys.platform", "darwin")
    mac = target.current_target()
    assert f"-arch {machine}" in " ".join(mac.compile_flags())
    assert mac.go_variables() == {"GOARCH": for_go}


def test_a_command_keeps_the_spaces_quotes_and_backslashes_of_its_paths():
    words = [r"C:\Program Files\zig.exe", "cc", r"-IC:\Users\O'Neil\include"]
    assert toolchain.split_words(toolchain.join_words(words)) == words
    assert toolchain.split_words(r"C:\mingw\gcc.exe  -O2") == [r"C:\mingw\gcc.exe", "-O2"]


def test_missing_headers_are_named(monkeypatch, tmp_path):
    monkeypatch.setattr("sysconfig.get_path", lambda name: str(tmp_path))
    with pytest.raises(BuildError, match="python3-dev"):
        target.current_target().require_headers()


def test_the_oldest_go_is_that_of_go_mod_and_the_fetched_one_is_no_older():
    wanted = "go {}.{}.".format(*toolchain._OLDEST_GO)
    assert f"\n{wanted}" in (ROOT / "go.mod").read_text()
    lines = fetching.CHECKSUMS.read_text().splitlines()
    assert {wanted.replace(" ", "") in line for line in lines} == {True}
