"""Collects the licences of what the Go extension links, which binary copies must reproduce."""

import re
from pathlib import Path

from .errors import BuildError

# For `go list -deps`: the module of each linked package, unless it is ours or Go's own.
LISTING = "{{with .Module}}{{if not .Main}}{{.Path}}\t{{.Version}}\t{{.Dir}}{{end}}{{end}}"
_NOTICE = re.compile(r"(LICEN[CS]E|COPYING|NOTICE|PATENTS)([.-](?!go$).*)?", re.IGNORECASE)


def collect(listing: str, go_version: str, go_root: Path) -> str:
    modules = sorted({tuple(line.split("\t")) for line in listing.splitlines() if line})
    folders = {f"{path} {version}": Path(folder) for path, version, folder in modules}
    if not _files(go_root):
        # Linux distributions move Go's licence out of GOROOT. The module golang.org/x/sys has the
        # same text, so take it from there.
        twins = (Path(folder) for path, _, folder in modules if path == "golang.org/x/sys")
        go_root = next(twins, go_root)
    folders = {f"Go's runtime and standard library, {go_version}": go_root, **folders}
    sections = ["goreplay's extension module contains the following software.\n"]
    for title, folder in folders.items():
        if not (files := _files(folder)):
            raise BuildError(f"found no licence for {title} in {folder}")
        sections.append(f"{title}\n{'=' * len(title)}\n")
        sections += [file.read_text(encoding="utf-8") for file in files]
    return "\n".join(sections)


def _files(folder: Path) -> list[Path]:
    return sorted(x for x in folder.iterdir() if _NOTICE.fullmatch(x.name) and x.is_file())
