"""Without the adapter, PyTorch's functions for memory statistics are answered from the pool's own figures."""

from typing import Any

from ._control import Stats, reset_peaks, stats
from ._library import library

_UNKNOWN = ("inactive_split", "inactive_split_bytes")
# The counts at each device's last `reset_accumulated_memory_stats`.
_at_reset: dict[int, Stats] = {}


def _figure(current: int = 0, peak: int = 0, allocated: int | None = None, freed: int = 0) -> dict[str, int]:
    return {"current": current, "peak": peak, "allocated": current if allocated is None else allocated, "freed": freed}


def _by_pool(figure: dict[str, int]) -> dict[str, dict[str, int]]:
    return {"all": figure, "large_pool": dict(figure), "small_pool": _figure()}


def memory_stats(device: int) -> dict[str, Any]:
    now = stats(device)

    def since_reset(name: str) -> int:
        return getattr(now, name) - getattr(_at_reset.get(device), name, 0)

    def count(made: str, ended: str) -> dict[str, int]:
        live = getattr(now, made) - getattr(now, ended)
        return _figure(live, live, since_reset(made), since_reset(ended))

    figures = {
        **dict.fromkeys(("allocation", "active"), count("allocations", "frees")),
        **dict.fromkeys(
            ("allocated_bytes", "active_bytes", "requested_bytes"), _figure(now.active_bytes, now.peak_active_bytes)
        ),
        "segment": count("driver_allocations", "driver_frees"),
        "reserved_bytes": _figure(now.held_bytes, now.peak_held_bytes),
        **dict.fromkeys(_UNKNOWN, _figure()),
    }
    return {
        **{name: _by_pool(dict(figure)) for name, figure in figures.items()},
        "num_alloc_retries": 0,
        "num_ooms": since_reset("failures"),
        "num_sync_all_streams": 0,
        "num_device_alloc": since_reset("driver_allocations"),
        "num_device_free": since_reset("driver_frees"),
        "max_split_size": -1,
        "oversize_allocations": _figure(),
        "oversize_segments": _figure(),
    }


def _reset_accumulated(device: int) -> None:
    _at_reset[device] = stats(device)


def install() -> None:
    import torch

    torch._C._cuda_memoryStats = torch._C._accelerator_getDeviceStats = memory_stats
    torch._C._cuda_resetPeakMemoryStats = torch._C._accelerator_resetPeakStats = reset_peaks
    torch._C._cuda_resetAccumulatedMemoryStats = torch._C._accelerator_resetAccumulatedStats = _reset_accumulated
    torch._C._accelerator_isAllocatorInitialized = torch.cuda.is_initialized
    torch._C._accelerator_emptyCache = library().bridge_empty_cache
