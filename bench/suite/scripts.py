"""Turns traces and adversarial patterns into the flat lists that harness/replay.hpp plays."""

import csv
import gzip
import random
import struct
from collections.abc import Callable, Hashable
from pathlib import Path

MIB = 1 << 20
OPERATION = struct.Struct("=QIHH")  # size, slot, stream, is_free


class Script:
    """Slots are reused, so that the harness's table of pointers stays in the processor's cache."""

    def __init__(self) -> None:
        self.operations = bytearray()
        self.live: dict[Hashable, tuple[int, int]] = {}
        self.spare_slots: list[int] = []
        self.allocations = 0
        self.live_bytes = 0
        self.peak_live_bytes = 0

    def allocate(self, key: Hashable, size: int) -> None:
        if key in self.live:
            raise ValueError(f"{key} is allocated while it is live")
        slot = self.spare_slots.pop() if self.spare_slots else len(self.live)
        self.live[key] = (slot, size)
        self.operations += OPERATION.pack(size, slot, 0, False)
        self.allocations += 1
        self.live_bytes += size
        self.peak_live_bytes = max(self.peak_live_bytes, self.live_bytes)

    def free(self, key: Hashable, stream: int = 0) -> None:
        slot, size = self.live.pop(key)
        self.spare_slots.append(slot)
        self.operations += OPERATION.pack(size, slot, stream, True)
        self.live_bytes -= size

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


PATTERNS: dict[str, Callable[[], Script]] = {
    "growing": growing,
    "checkerboard": checkerboard,
    "two-streams": two_streams,
}
