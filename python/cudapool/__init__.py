"""One pool of GPU memory for PyTorch, CuPy and your own C++. Importing this loads no framework and no driver."""

from ._control import (
    Stats,
    Usage,
    bring_home,
    get_limit,
    limit,
    reset_peaks,
    scope,
    scope_usage,
    set_limit,
    set_option,
    set_spill,
    snapshot,
    stats,
    trim,
)
from ._cupy import use_in_cupy
from ._library import Error, OutOfMemoryError
from ._paths import CMAKE_DIR, INCLUDE_DIR, LIBRARY_DIR
from ._pytorch import use_in_pytorch

__all__ = [
    "CMAKE_DIR",
    "INCLUDE_DIR",
    "LIBRARY_DIR",
    "Error",
    "OutOfMemoryError",
    "Stats",
    "Usage",
    "bring_home",
    "get_limit",
    "limit",
    "reset_peaks",
    "scope",
    "scope_usage",
    "set_limit",
    "set_option",
    "set_spill",
    "snapshot",
    "stats",
    "trim",
    "use_in_cupy",
    "use_in_pytorch",
]
