"""What `cudapool run --plug-ins` does in each Python."""

import functools
import sys
from collections.abc import Callable

from ._cupy import use_in_cupy
from ._imports import when_imported
from ._pytorch import use_in_pytorch


def _turn_on(framework: str, plug_in: Callable[[], None]) -> None:
    # The program did not ask for this, so its import must not fail.
    try:
        plug_in()
    except Exception as error:
        reason = str(error).removeprefix("cudapool: ")
        print(f"cudapool: {framework} keeps its own allocator: {reason}", file=sys.stderr)


def turn_on_at_import() -> None:
    for module, framework, plug_in in (("torch", "PyTorch", use_in_pytorch), ("cupy", "CuPy", use_in_cupy)):
        when_imported(module, functools.partial(_turn_on, framework, plug_in))
