"""Statistics, trimming, limits and scopes. A `device` of None is the calling thread's current one."""

import contextlib
import ctypes
import dataclasses
import json
import os
from collections.abc import Iterator
from typing import Any, Literal

from ._library import SIZE_MAX, c_device, c_size, c_text, library

Kind = Literal["device", "managed", "pinned", "write-combined", "system", "array"]
Limit = Literal["held", "cached", "cached_blocks"]

_KINDS = {"device": 0, "managed": 1, "pinned": 2, "write-combined": 3, "system": 4, "array": 5}
_LIMITS = {"held": 0, "cached": 1, "cached_blocks": 2}
_STATS_WORDS = 32

_chosen_options: set[str] = set()


@dataclasses.dataclass(frozen=True)
class Stats:
    """`pool_stats_t`. Active is what callers hold; held is what the pool has from the driver."""

    active_bytes: int
    peak_active_bytes: int
    held_bytes: int
    peak_held_bytes: int
    allocations: int
    frees: int
    driver_allocations: int
    driver_frees: int
    cached_bytes: int
    peak_cached_bytes: int
    hits: int
    misses: int
    failures: int
    page_moves: int
    graph_bytes: int = 0
    unpooled_bytes: int = 0
    peak_unpooled_bytes: int = 0
    spilled_bytes: int = 0
    peak_spilled_bytes: int = 0
    host_page_bytes: int = 0
    host_pages_made: int = 0


@dataclasses.dataclass(frozen=True)
class Usage:
    """The live memory of a scope, with that of the scopes inside it."""

    bytes: int
    peak_bytes: int
    blocks: int


class _Usage(ctypes.Structure):
    _fields_ = (("label", ctypes.c_char_p), ("figures", ctypes.c_uint64 * 3))


def _code(codes: dict[str, int], name: str) -> int:
    if name not in codes:
        raise ValueError(f"{name!r} is not one of: {', '.join(codes)}")
    return codes[name]


def _budget(device: int | None, kind: Kind) -> tuple[int, int]:
    return _code(_KINDS, kind), c_device(device)


def stats(device: int | None = None, *, kind: Kind = "device") -> Stats:
    """The counters of one kind of memory."""
    words = (ctypes.c_uint64 * _STATS_WORDS)()
    library().pool_kind_stats(*_budget(device, kind), words)
    return Stats(*words[: len(dataclasses.fields(Stats))])


def reset_peaks(device: int | None = None) -> None:
    """Lowers the device's peaks to the present figures."""
    library().pool_reset_peaks(c_device(device))


def trim(device: int | None = None, *, keep_bytes: int = 0) -> None:
    """Gives cached memory back to the driver, keeping at most `keep_bytes`."""
    library().pool_trim(c_device(device), c_size(keep_bytes))


def set_spill(size: int | str | None) -> None:
    """Lets each device spill up to `size` to host memory when it is full: bytes, "32G" or "25%". None turns it off."""
    set_option("SPILL", str(size or 0))


def bring_home(device: int | None = None) -> int:
    """Moves spilled blocks to the device, at the same addresses, and returns how many bytes are still spilled.

    It waits for the device's queued work. No other thread may use those blocks meanwhile.
    """
    left = ctypes.c_size_t()
    library().pool_bring_home(c_device(device), left)
    return left.value


def get_limit(device: int | None = None, *, kind: Kind = "device", on: Limit = "held") -> int | None:
    """The limit in force, or None if there is none."""
    value = ctypes.c_size_t()
    library().pool_get_limit(*_budget(device, kind), _code(_LIMITS, on), value)
    return None if value.value == SIZE_MAX else value.value


def set_limit(value: int | None, device: int | None = None, *, kind: Kind = "device", on: Limit = "held") -> int | None:
    """Sets a limit for the whole process, or lifts it with None. Returns the one before."""
    previous = ctypes.c_size_t()
    wanted = SIZE_MAX if value is None else c_size(value)
    library().pool_set_limit(*_budget(device, kind), _code(_LIMITS, on), wanted, previous)
    return None if previous.value == SIZE_MAX else previous.value


@contextlib.contextmanager
def limit(value: int | None, device: int | None = None, *, kind: Kind = "device", on: Limit = "held") -> Iterator[None]:
    """`set_limit` for the length of a `with` block. Name the device if the block leaves another one current."""
    previous = set_limit(value, device, kind=kind, on=on)
    try:
        yield
    finally:
        set_limit(previous, device, kind=kind, on=on)


@contextlib.contextmanager
def scope(name: str) -> Iterator[None]:
    """Counts what this thread allocates in a `with` block under `name`. Scopes nest, as in "model/optimizer"."""
    library().pool_scope_push(c_text(name))
    try:
        yield
    finally:
        library().pool_scope_pop()


def scope_usage(path: str) -> Usage:
    """The figures of a scope: zeros if it is unknown."""
    usage = _Usage()
    library().pool_scope_usage(c_text(path), ctypes.byref(usage))
    return Usage(*usage.figures)


def set_option(name: str, value: str) -> None:
    """Does what `CUDAPOOL_<name>=<value>` in the environment does."""
    library().pool_set_option(c_text(name), c_text(value))
    _chosen_options.add(name.strip().upper().replace("-", "_").removeprefix("CUDAPOOL_"))


def is_chosen(option: str) -> bool:
    """Whether the user has set an option, even to its default."""
    return option in _chosen_options or bool(os.environ.get(f"CUDAPOOL_{option}"))


def snapshot() -> dict[str, Any]:
    """`pool_snapshot`'s description of every pool, parsed."""
    text = ctypes.c_char_p()
    library().pool_snapshot(text)
    try:
        parsed: dict[str, Any] = json.loads(text.value or b"")
        return parsed
    finally:
        library().pool_snapshot_free(text)
