"""Turns traces and adversarial patterns into the flat lists that harness/replay.hpp plays."""

import csv
import gzip
import random
import struct
from collections import defaultdict
from collections.abc import Callable, Hashable
from pathlib import Path

KIB, MIB = 1 << 10, 1 << 20
OPERATION = struct.Struct("=QIHH")  # size, slot, stream, action
ALLOCATE, FREE, SYNCHRONISE = range(3)
STREAMS = 8


class Script:
    """Slots are reused, so that the harness's table of pointers stays in the processor's cache."""

    def __init__(self) -> None:
        self.operations = bytearray()
        self.live: dict[Hashable, tuple[int, int]] = {}
        self.spare_slots: list[int] = []
        self.allocations = 0
        self.live_bytes = 0
        self.peak_live_bytes = 0

    def allocate(self, key: Hashable, size: int, stream: int = 0) -> None:
        if key in self.live:
            raise ValueError(f"{key} is allocated while it is live")
        slot = self.spare_slots.pop() if self.spare_slots else len(self.live)
        self.live[key] = (slot, size)
        self.operations += OPERATION.pack(size, slot, stream, ALLOCATE)
        self.allocations += 1
        self.live_bytes += size
        self.peak_live_bytes = max(self.peak_live_bytes, self.live_bytes)

    def free(self, key: Hashable, stream: int = 0) -> None:
        slot, size = self.live.pop(key)
        self.spare_slots.append(slot)
        self.operations += OPERATION.pack(size, slot, stream, FREE)
        self.live_bytes -= size

    def synchronise(self, stream: int) -> None:
        self.operations += OPERATION.pack(0, 0, stream, SYNCHRONISE)

    def write(self, path: Path) -> None:
        """Frees what is still live, so that the script can be played again and again."""
        for key in list(self.live):
            self.free(key)
        path.write_bytes(self.operations)


def trace_name(path: Path) -> str:
    return path.name.removesuffix(".gz").removesuffix(".csv")


def read_trace(path: Path) -> Script:
    """Reads RMM's CSV format. Empty blocks, failures and frees of unknown blocks are left out."""
    script = Script()
    opener = gzip.open if path.suffix == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
        rows = csv.DictReader(file, restval="")
        try:
            for row in rows:
                if row["Action"] == "allocate" and int(row["Size"]) != 0:
                    script.allocate(row["Pointer"], int(row["Size"]))
                elif row["Action"] == "free" and row["Pointer"] in script.live:
                    script.free(row["Pointer"])
        except KeyError as column:
            raise ValueError(f"{path}: there is no column {column}") from None
        except (ValueError, OSError, EOFError, csv.Error, struct.error) as error:
            raise ValueError(f"{path}, line {rows.line_num}: {error}") from None
    if not script.allocations:
        raise ValueError(f"{path}: there is no allocation in it")
    return script


def growing() -> Script:
    """Four buffers grow by 3% a step. Each step leaves a small block behind to pin its place."""
    script = Script()
    for step in range(120):
        for buffer in range(4):
            script.allocate((buffer, step), int((8 + buffer) * MIB * 1.03**step))
            if step:
                script.free((buffer, step - 1))
        script.allocate(step, 4096)
    return script


def checkerboard() -> Script:
    """Frees every other block, then asks for all the freed bytes in one piece."""
    script = Script()
    blocks, size = 64, 64 * MIB
    for block in range(blocks):
        script.allocate(block, size)
    for block in range(0, blocks, 2):
        script.free(block)
    script.allocate("large", blocks // 2 * size)
    return script


def two_streams() -> Script:
    """A producer stream allocates, and a consumer stream frees 32 blocks later."""
    script = Script()
    sizes = random.Random(1)
    for block in range(2000):
        script.allocate(block, sizes.randrange(MIB, 64 * MIB))
        if block >= 32:
            script.free(block - 32, stream=1)
    return script


def log_uniform(draws: random.Random, smallest: int, largest: int) -> int:
    return int(smallest * (largest / smallest) ** draws.random())


def turns() -> Script:
    """Streams take turns at jobs, and each is synchronised after its own. A job has a workspace and temporaries."""
    script = Script()
    draws = random.Random(1)
    temporaries, alive = 300, 4
    for job in range(8 * STREAMS):
        stream = job % STREAMS
        script.allocate("workspace", draws.randrange(1024 * MIB, 2048 * MIB), stream)
        for step in range(temporaries + alive):
            if step >= alive:
                script.free(step - alive, stream)
            if step < temporaries:
                script.allocate(step, log_uniform(draws, 64 * KIB, 16 * MIB), stream)
        script.free("workspace", stream)
        script.synchronise(stream)
    return script


def server() -> Script:
    """Each request takes a block on a random stream. Most end soon, and a few outlast thousands of others."""
    script = Script()
    draws = random.Random(1)
    requests, longest_life = 20_000, 5_000
    ending: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    for now in range(requests + longest_life):
        for request, stream in ending.pop(now, []):
            script.free(request, stream)
        if now < requests:
            stream = draws.randrange(STREAMS)
            script.allocate(now, log_uniform(draws, 4 * KIB, 512 * MIB), stream)
            ending[now + min(int(10 * draws.paretovariate(1.3)), longest_life)].append((now, stream))
    return script


MANY_STREAMS = ("turns", "server")
PATTERNS: dict[str, Callable[[], Script]] = {
    "growing": growing,
    "checkerboard": checkerboard,
    "two-streams": two_streams,
    "turns": turns,
    "server": server,
}
