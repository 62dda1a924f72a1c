"""The neighbours section: processes that share a card, and what the helper thread costs."""

import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

from .processes import environment, preloaded
from .programs import BUILD
from .results import Figures, Results

PROGRAM = "neighbour"
PROCESSES, ROUNDS, IDLE_SECONDS = 4, 20, 15
GENERATIONS, STARTS = 5, 7
Settings = dict[str, str]


class Process:
    def __init__(self, stack: ExitStack, settings: Settings) -> None:
        pipe = subprocess.PIPE
        command = [BUILD / PROGRAM]
        self.process = stack.enter_context(
            subprocess.Popen(command, env=environment(settings), stdin=pipe, stdout=pipe)
        )
        self.answer()

    def answer(self) -> float:
        assert self.process.stdout
        if line := self.process.stdout.readline():
            return float(line)
        raise ChildProcessError(f"{PROGRAM} ended with status {self.process.wait()}")

    def ask(self, order: str) -> float:
        assert self.process.stdin
        os.write(self.process.stdin.fileno(), f"{order}\n".encode())
        return self.answer()

    def end(self) -> float:
        """How long its exit handlers take."""
        assert self.process.stdin
        self.process.stdin.close()
        return self.answer()


def take_turns(settings: Settings) -> Figures:
    with ExitStack() as stack:
        processes = [Process(stack, settings) for _ in range(PROCESSES)]
        times = [process.ask("turn") for _ in range(ROUNDS) for process in processes]
    granted = [nanoseconds for nanoseconds in times if nanoseconds >= 0]
    return {"failures": len(times) - len(granted)} | ({"ms": median(granted) / 1e6} if granted else {})


def ask_after_idleness(pooled: Settings, plain: Settings) -> Figures:
    with ExitStack() as stack:
        first, second = Process(stack, pooled), Process(stack, plain)
        is_refused = first.ask("turn") < 0
        time.sleep(IDLE_SECONDS)
        return {"failures": is_refused or second.ask("turn") < 0}


@contextmanager
def watched(cudapool: Path, settings: Settings) -> Iterator[None]:
    """`cudapool top` in a terminal that nobody looks at. That has no size, so nothing is drawn."""
    ours, theirs = os.openpty()
    command = [str(cudapool), "top"]
    with subprocess.Popen(command, env=environment(settings), stdin=theirs, stdout=theirs) as top:
        try:
            yield
            if top.poll() is not None:
                raise ChildProcessError(f"cudapool top ended with status {top.returncode}")
        finally:
            top.terminate()
    os.close(ours)
    os.close(theirs)


def time_pairs(cudapool: Path, off: Settings, on: Settings, folder: str) -> dict[str, Figures]:
    """Each setting has processes of its own, since what one did to the tuned path could last."""
    settings = {"CONTROL=0": off, "helper idle": on, "top reading": on | {"CUDAPOOL_CONTROL_DIR": f"{folder}/watched"}}
    times: dict[str, list[float]] = {name: [] for name in settings}
    with watched(cudapool, settings["top reading"]):
        for name in [*settings] * GENERATIONS:
            with ExitStack() as stack:
                times[name].append(Process(stack, settings[name]).ask("pairs"))
    return {f"warm pair, {name}": {"ns": median(runs)} for name, runs in times.items()}


def time_starts(off: Settings, on: Settings) -> dict[str, Figures]:
    """Only the first call and the exit handlers differ, and making a context varies by far more than they take."""
    settings = {"CONTROL=0": off, "CONTROL=1": on}
    times: dict[str, list[float]] = {name: [] for name in settings}
    for name in [*settings] * STARTS:
        with ExitStack() as stack:
            process = Process(stack, settings[name])
            times[name].append(process.ask("start") + process.end())
    return {f"start and exit, {name}": {"ms": median(runs) / 1e6} for name, runs in times.items()}


def measure_neighbours(binaries: Path, results: Results) -> None:
    with tempfile.TemporaryDirectory() as folder:
        plain = {"CUDAPOOL_CONTROL_DIR": folder, "CUDAPOOL_SIM_CARD": "bench"}
        pooled = plain | preloaded(binaries)
        off, on = (plain | {"CUDAPOOL_CONTROL": value} for value in "01")
        try:
            results.neighbours["turn, driver"] = take_turns(plain)
            results.neighbours["turn, preload"] = take_turns(pooled)
            results.neighbours["unpooled after idleness"] = ask_after_idleness(pooled, plain)
            results.neighbours |= time_pairs(binaries / "cudapool", off, on, folder)
            results.neighbours |= time_starts(off, on)
        except OSError as error:
            results.failed["neighbours"] = str(error)
