"""The host's time for small CuPy calls, on CuPy's own pool and on cudapool. Needs a GPU, CuPy and the cudapool package.

The two take turns in one process, in alternating order, so that a slow spell of the host falls on both alike. Each
call's result is dropped at once, so its time includes the free. A figure is the median of the rounds.
"""

import statistics
import timeit
from typing import Any

import cudapool
import cupy

STATEMENTS = ("cp.empty(1024, 'f')", "a + a")
CALLS, ROUNDS = 2_000, 51


def microseconds(statement: str, pool: Any) -> float:
    cupy.cuda.set_allocator(pool.malloc)
    names = {"cp": cupy, "a": cupy.empty(1024, "f")}
    cupy.cuda.runtime.deviceSynchronize()
    return timeit.timeit(statement, globals=names, number=CALLS) / CALLS * 1e6


def compare(statement: str, pools: list[Any]) -> list[float]:
    """Each pool's time. The first round compiles the kernel and fills the caches, and is left out."""
    times: list[list[float]] = [[] for _ in pools]
    turns = list(zip(pools, times, strict=True))
    for _ in range(1 + ROUNDS):
        for pool, results in turns:
            results.append(microseconds(statement, pool))
        turns.reverse()
    return [statistics.median(results[1:]) for results in times]


def main() -> None:
    cudapool.use_in_cupy()
    pools = [cupy.cuda.MemoryPool(), cupy.get_default_memory_pool()]
    print("| Call | Stream | CuPy's pool, us | cudapool, us | Ratio |\n|---|---|---|---|---|")
    for statement in STATEMENTS:
        for name, stream in (("default", cupy.cuda.Stream.null), ("created", cupy.cuda.Stream())):
            with stream:
                own, pooled = compare(statement, pools)
            print(f"| `{statement}` | {name} | {own:.2f} | {pooled:.2f} | {pooled / own:.2f} |", flush=True)


if __name__ == "__main__":
    main()
