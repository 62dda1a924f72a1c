"""What all measured processes share: a clean environment, a way to talk to them, and one to explain their end."""

import os
import select
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from .results import Failure

SETTINGS_THAT_SKEW = ("CUDAPOOL_", "PYTORCH_", "BENCH_", "LD_PRELOAD")


def environment(settings: dict[str, str]) -> dict[str, str]:
    """The caller's environment with every allocator at its defaults, and then these settings."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(SETTINGS_THAT_SKEW) or name.startswith("CUDAPOOL_SIM_")
    }
    return inherited | settings


def preloaded(binaries: Path) -> dict[str, str]:
    return {"LD_PRELOAD": str(binaries / "libcudapool_preload.so")}


def alternately(names: Sequence[str], repeat: int) -> list[str]:
    """Every other repeat runs backwards, so that neither a drift of the machine nor going first favours anyone."""
    return list(reversed(names) if repeat % 2 else names)


def explain_exit(status: int, stderr: str) -> str:
    ending = signal.Signals(-status).name if status < 0 else f"exit status {status}"
    return f"{ending}: {stderr.strip()[-600:]}"


class Child:
    """A process that is told when to go on. It is killed if it is silent for longer than the time limit."""

    def __init__(self, command: list[str], settings: dict[str, str], time_limit: float = 120) -> None:
        self.time_limit = time_limit
        self.stderr = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        pipe = subprocess.PIPE
        # Unbuffered, so that a line is never hidden from `select`.
        self.process = subprocess.Popen(
            command, env=environment(settings), stdin=pipe, stdout=pipe, stderr=self.stderr, bufsize=0
        )
        assert self.process.stdin and self.process.stdout
        self.input, self.output = self.process.stdin, self.process.stdout

    def __enter__(self) -> "Child":
        return self

    def __exit__(self, *_: object) -> None:
        with self.stderr, self.process:
            self.process.kill()

    def write(self, line: str) -> None:
        # If it has ended, the next read says why.
        with suppress(BrokenPipeError):
            self.input.write(f"{line}\n".encode())

    def close_input(self) -> None:
        self.input.close()

    def next_line(self) -> str:
        if not select.select([self.output], [], [], self.time_limit)[0]:
            self.process.kill()
            self.process.wait()
            raise Failure("it ran out of time")
        return self.output.readline().decode(errors="replace")

    def read(self, start: str | tuple[str, ...]) -> str:
        """The next line that starts so."""
        while line := self.next_line():
            if line.startswith(start):
                return line
        self.finish()
        raise Failure(f"it ended without printing {start!r}")

    def finish(self) -> None:
        self.close_input()
        while self.next_line():
            continue
        status = self.process.wait()
        self.stderr.seek(0)
        errors = self.stderr.read()
        # The loader and the preload only warn when they cannot load a library, and the program then runs unpooled.
        if status or "cannot be preloaded" in errors or "nothing is pooled" in errors:
            raise Failure(explain_exit(status, errors))
