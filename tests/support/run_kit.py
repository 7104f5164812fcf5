"""Small training programs, and a way to put them through `goreplay check --run`."""

import re
import subprocess
import sys
import textwrap

from support.check_kit import ANY_TOOL, apply, check

# A stack of four frames, each new. `SPARSE` ones compress, and the others do not.
OPENING = """\
import collections, random, sys, zlib
import numpy as np

rng, total = np.random.default_rng(1), 0
random.seed(1)
np.random.seed(1)

def picture():
    frame = rng.integers(256, size=(1, 48, 48), dtype=np.uint8)
    frame[:, 4:] *= not SPARSE
    return frame

def learn(*batch):
    global total
    for x in batch:
        total = zlib.crc32(f"{x.dtype}{x.shape}".encode() + x.tobytes(), total)

"""
LOOP = """
s = np.concatenate([picture() for _ in range(4)])
for t in range(240):
    n = np.concatenate([picture() for _ in range(4)] if UNSTACKED else [s[1:], picture()])
{put}
    s = n
    if t >= 60 and t % 4 == 0:
{get}
print(total)
"""


def program(make, put, get, sparse=False, unstacked=False):
    put, get = textwrap.indent(put, " " * 4), textwrap.indent(get, " " * 8)
    settings = f"SPARSE, UNSTACKED = {sparse}, {unstacked}\n"
    return OPENING + settings + make + LOOP.format(put=put, get=get)


def measure(folder, monkeypatch, text, *options):
    (folder / "train.py").write_text(text)
    monkeypatch.chdir(folder)
    return check(*options, "--run", "train.py")


def output(folder):
    command = [sys.executable, "-B", "train.py"]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True).stdout


def patched(folder, monkeypatch, text):
    """The edited program, which must print what the original does, and the two sizes."""
    result = measure(folder, monkeypatch, text, "--diff")
    assert result.status == 0, result.err
    before = output(folder)
    apply(ANY_TOOL, folder, result.out)
    assert output(folder) == before
    return (folder / "train.py").read_text(), sizes(result.err), result.err


def sizes(text):
    found = re.search(r"([\d.,]+) ([kMGT])B (?:→|->) ([\d.,]+) ([kMGT])B", text).groups()
    return [
        float(number.replace(",", "")) * 1000 ** ("kMGT".index(unit) + 1)
        for number, unit in (found[:2], found[2:])
    ]
