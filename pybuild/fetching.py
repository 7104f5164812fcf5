"""Fetches the Go team's own build of Go, which they publish as a module, and caches it."""

import base64
import hashlib
import http.client
import io
import os
import platform
import sys
import tempfile
import urllib.request
import zipfile
import zlib
from pathlib import Path

from . import proxies
from .errors import BuildError

# One line for each platform, as Go's checksum database gives it.
CHECKSUMS = Path(__file__).with_name("toolchain.sum")
_MODULE = "golang.org/toolchain"
_DEFAULT_PROXY = "https://proxy.golang.org"
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_TIMEOUT_SECONDS = 60
_BY_HAND = "install Go 1.26 or newer yourself, from https://go.dev/dl"


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "goreplay")


def fetched_go() -> Path:
    """The path of the cached `go`, which is downloaded if this is the first time."""
    version, checksum = _release()
    root = cache_folder() / version.removeprefix("v0.0.1-")
    if not root.is_dir():
        if os.environ.get("GOREPLAY_FETCH_GO") == "0":
            raise BuildError(f"Go is missing or too old, and GOREPLAY_FETCH_GO is 0: {_BY_HAND}")
        print(f"Go is missing or too old. Fetching about 70 MB into {root}", file=sys.stderr)
        archive = _checked(_download(version), checksum)
        try:
            _unpack(archive, f"{_MODULE}@{version}", root)
        except OSError as error:
            raise BuildError(
                f"cannot write Go to {root}: {error}. Set XDG_CACHE_HOME to another folder"
            ) from error
    return root / "bin" / "go"


def _release() -> tuple[str, str]:
    if sys.platform == "win32":
        raise BuildError(
            "Go is missing or too old, and cannot be fetched for Windows: run `winget install "
            f"GoLang.Go` or {_BY_HAND}. Then try again in a new terminal"
        )
    machine = platform.machine().lower()
    target = f"{sys.platform}-{_ARCHITECTURES.get(machine, machine)}"
    for _, version, checksum in map(str.split, CHECKSUMS.read_text(encoding="utf-8").splitlines()):
        if version.endswith(f".{target}"):
            return version, checksum
    raise BuildError(f"Go is missing or too old, and cannot be fetched for {target}: {_BY_HAND}")


def _download(version: str) -> bytes:
    failures = []
    for proxy, moves_on in proxies.to_try(_MODULE, _DEFAULT_PROXY):
        if proxy in proxies.KEYWORDS:
            failures.append(f"GOPROXY says '{proxy}' where a proxy's address is needed")
            break
        request = proxies.request(f"{proxy.rstrip('/')}/{_MODULE}/@v/{version}.zip")
        try:
            with urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS) as response:
                content: bytes = response.read()
            return content
        except (OSError, http.client.HTTPException) as error:
            failures.append(f"{request.full_url}: {error}")
            if not (moves_on or proxies.means_absent(error)):
                break
    raise BuildError(
        f"cannot download Go ({'; '.join(failures)}). Set GOPROXY to a module proxy that you can "
        f"reach, or {_BY_HAND}"
    )


def module_checksum(archive: zipfile.ZipFile) -> str:
    """Go's "h1" checksum. It covers the files and their names, since proxies may zip them anew."""
    listing = "".join(
        f"{hashlib.sha256(archive.read(name)).hexdigest()}  {name}\n"
        for name in sorted(archive.namelist())
    )
    return "h1:" + base64.b64encode(hashlib.sha256(listing.encode()).digest()).decode()


def _checked(content: bytes, checksum: str) -> zipfile.ZipFile:
    try:
        archive = zipfile.ZipFile(io.BytesIO(content))
        found = module_checksum(archive)
    except (zipfile.BadZipFile, zlib.error) as error:
        found = f"none ({error})"
    if found != checksum:
        raise BuildError(
            f"the downloaded Go has the checksum {found}, not {checksum}, and was thrown away. Try "
            f"again, set GOPROXY to another module proxy, or {_BY_HAND}"
        )
    return archive


def _unpack(archive: zipfile.ZipFile, inner: str, root: Path) -> None:
    """`root` appears whole or not at all, so a build that was cut short spoils no later one."""
    root.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=root.parent) as folder:
        archive.extractall(folder)
        unpacked = Path(folder, inner)
        # A module's files have no modes.
        for program in [*unpacked.glob("bin/*"), *unpacked.glob("pkg/tool/*/*")]:
            program.chmod(0o755)
        try:
            unpacked.rename(root)
        except OSError:
            if not root.is_dir():  # otherwise another build has just done the same
                raise
