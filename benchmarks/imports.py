"""What `import goreplay` costs once NumPy is loaded, each time in a new interpreter."""

import os
import statistics
import subprocess
import sys

RUNS = 21
PROGRAM = """
import time, numpy
start = time.perf_counter()
import goreplay
print(1000 * (time.perf_counter() - start))
"""


def main() -> None:
    command = [sys.executable, "-c", PROGRAM]
    # Compiling must not be timed. An installed package is compiled, but a checkout may not be, so
    # a first run writes its bytecode.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    subprocess.check_output(command)
    times = [float(subprocess.check_output(command)) for _ in range(RUNS)]
    median = statistics.median(times)
    print(
        f"import goreplay: {median:.1f} ms beyond NumPy, the median of {RUNS} from "
        f"{min(times):.1f} to {max(times):.1f}."
    )


if __name__ == "__main__":
    main()
