"""Which module proxies Go would ask, in what order and with what password."""

import base64
import contextlib
import fnmatch
import netrc
import os
import re
import sys
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

from .errors import BuildError

KEYWORDS = ("off", "direct")  # nothing after one of these counts


def to_try(module: str, default: str) -> list[tuple[str, bool]]:
    """Each proxy, and whether any failure there leads on to the next.

    After a comma only "not found" does, so that a company's proxy can refuse a download.
    """
    for pattern in (_setting("GONOPROXY") or _setting("GOPRIVATE")).split(","):
        parts = pattern.removesuffix("/").split("/")
        names = module.split("/")[: len(parts)]
        if len(names) == len(parts) and all(map(fnmatch.fnmatchcase, names, parts)):
            raise BuildError(
                f"cannot download Go, since '{pattern}' in GONOPROXY or GOPRIVATE keeps {module} "
                "from every proxy. Set GONOPROXY=none for this build, or install Go yourself"
            )
    found: list[tuple[str, bool]] = []
    for entry, separator in re.findall(r"([^,|]*)([,|]?)", _setting("GOPROXY") or default):
        if (proxy := entry.strip()) in KEYWORDS:
            return [*found, (proxy, False)]
        if proxy:
            found.append((_address(proxy), separator == "|"))
    if not found:
        raise BuildError("GOPROXY names no proxy: give it one's address, or unset it")
    return found


def _address(proxy: str) -> str:
    if re.search("[.:/]", proxy) and ":/" not in proxy and not proxy.startswith("/"):
        return f"https://{proxy}"
    if not re.match("(?i)https?://|file:/", proxy):
        raise BuildError(
            f"GOPROXY has '{_without_login(proxy)}', which is no https, http or file address"
        )
    return proxy


def _without_login(url: str) -> str:
    return re.sub("://[^/]*@", "://", url, count=1)


def request(url: str) -> urllib.request.Request:
    """A password goes in a header, which also keeps it out of the messages."""
    made = urllib.request.Request(_without_login(url))
    given = re.search("://([^/]*)@", url)
    if login := urllib.parse.unquote_to_bytes(given[1]) if given else _stored_login(made):
        made.add_unredirected_header("Authorization", f"Basic {base64.b64encode(login).decode()}")
    return made


def _stored_login(request: urllib.request.Request) -> bytes:
    """What `.netrc` has for this very host. Like Go, this sends it only over https."""
    methods = map(str.strip, (_setting("GOAUTH") or "netrc").split(";"))
    if request.type == "https" and "netrc" in methods:
        with contextlib.suppress(OSError, KeyError, netrc.NetrcParseError):
            hosts = netrc.netrc(os.environ.get("NETRC") or Path.home() / ".netrc").hosts
            user, _, password = hosts[request.host]
            return f"{user}:{password}".encode()
    return b""


def means_absent(error: Exception) -> bool:
    if isinstance(error, urllib.error.HTTPError):
        return error.code in (404, 410)
    return isinstance(getattr(error, "reason", None), FileNotFoundError)  # of a file address


def _setting(name: str) -> str:
    """As Go finds it: the variable, or else what `go env -w` has stored."""
    if (chosen := os.environ.get(name, "")) or os.environ.get("GOENV") == "off":
        return chosen
    if sys.platform == "darwin":
        settings = Path.home() / "Library/Application Support"
    else:
        settings = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    try:
        stored = Path(os.environ.get("GOENV") or settings / "go/env").read_text("utf-8", "replace")
    except OSError:
        return ""
    lines: list[str] = re.findall(rf"(?m)^{name}=(.*)", stored)
    return lines[-1].strip() if lines else ""
