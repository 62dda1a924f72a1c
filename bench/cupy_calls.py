"""The host's time for small CuPy calls, on CuPy's own pool and on cudapool. Needs a GPU, CuPy and the cudapool package.

The two take turns in one process, in alternating order, so that a slow spell of the host falls on both alike. Each
call's result is dropped at once, so its time includes the free. A figure is the median of the rounds.

The last rows run beside a Python thread that only computes. Their rounds are shorter than Python's switch interval, so
that thread gets its turn only where a call lets go of the GIL.
"""

import contextlib
import statistics
import threading
import timeit
from collections.abc import Iterator
from typing import Any

import cudapool
import cupy

STATEMENTS = ("cp.empty(1024, 'f')", "a + a")
CALLS, ROUNDS = 2_000, 51
# Beside a busy thread, each call may take milliseconds.
FEW_CALLS, FEW_ROUNDS = 100, 11


@contextlib.contextmanager
def busy_thread() -> Iterator[None]:
    done = threading.Event()

    def spin() -> None:
        while not done.is_set():
            pass

    thread = threading.Thread(target=spin)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def microseconds(statement: str, pool: Any, calls: int) -> float:
    cupy.cuda.set_allocator(pool.malloc)
    names = {"cp": cupy, "a": cupy.empty(1024, "f")}
    cupy.cuda.runtime.deviceSynchronize()
    return timeit.timeit(statement, globals=names, number=calls) / calls * 1e6


def compare(statement: str, pools: list[Any], calls: int, rounds: int) -> list[float]:
    """Each pool's time. The first round compiles the kernel and fills the caches, and is left out."""
    times: list[list[float]] = [[] for _ in pools]
    turns = list(zip(pools, times, strict=True))
    for _ in range(1 + rounds):
        for pool, results in turns:
            results.append(microseconds(statement, pool, calls))
        turns.reverse()
    return [statistics.median(results[1:]) for results in times]


def report(statement: str, setting: str, own: float, pooled: float) -> None:
    print(f"| `{statement}` | {setting} | {own:.2f} | {pooled:.2f} | {pooled / own:.2f} |", flush=True)


def main() -> None:
    cudapool.use_in_cupy()
    pools = [cupy.cuda.MemoryPool(), cupy.get_default_memory_pool()]
    print("| Call | Stream | CuPy's pool, us | cudapool, us | Ratio |\n|---|---|---|---|---|")
    for statement in STATEMENTS:
        for name, stream in (("default", cupy.cuda.Stream.null), ("created", cupy.cuda.Stream())):
            with stream:
                report(statement, name, *compare(statement, pools, CALLS, ROUNDS))
    with busy_thread():
        for statement in STATEMENTS:
            report(statement, "default, beside a busy thread", *compare(statement, pools, FEW_CALLS, FEW_ROUNDS))


if __name__ == "__main__":
    main()
