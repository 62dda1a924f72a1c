"""What a trace costs a PyTorch step that is bound by launches. Needs a GPU, PyTorch and the cudapool package.

The step is the small MLP's of frameworks.py, on the plug-in. Each setting has a process of its own. They take their
rounds in turn, in rotating order, and the figure is the median round's time for one step.
"""

import collections
import multiprocessing
import os
import statistics
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import frameworks

UNTRACED, TRACED, WITH_STACKS = "no trace", "trace", "trace with Python stacks"
TARGET = 1.5


def start(setting: str, trace: Path) -> None:
    if setting != UNTRACED:
        os.environ |= {"CUDAPOOL_TRACE": str(trace), "CUDAPOOL_TRACE_STACKS": str(int(setting == WITH_STACKS))}
    frameworks.start(frameworks.POOL)


def measure(folder: Path) -> dict[str, float]:
    spawn = multiprocessing.get_context("spawn")
    workers = {setting: ProcessPoolExecutor(1, spawn) for setting in (UNTRACED, TRACED, WITH_STACKS)}
    for setting, worker in workers.items():
        worker.submit(start, setting, folder / f"{setting}.csv").result()
    rounds = frameworks.small_rounds(workers)
    for worker in workers.values():
        worker.shutdown()
    return {setting: statistics.median(step.seconds for step in steps) for setting, steps in rounds.items()}


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        medians = measure(Path(folder))
        with Path(folder, f"{WITH_STACKS}.csv").open() as rows:
            counts = collections.Counter("frameworks.py:" in row for row in rows if ",allocate," in row)
    print(f"{'us a step of a small MLP':30}{'median':>8}{'ratio':>7}")
    for setting, median in medians.items():
        print(f"{setting:30}{median * 1e6:8.0f}{median / medians[UNTRACED]:7.3f}")
    print(f"The target is a ratio of at most {TARGET}. Of {counts.total()} stacks, {counts[True]} name the program.")
    if not counts[True]:
        sys.exit("the trace has no Python frames")


if __name__ == "__main__":
    main()
