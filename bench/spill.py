"""Training through peaks that do not fit. Needs a GPU, PyTorch and the cudapool package.

The transformer of frameworks.py trains on short sequences, and one step in 20 on long ones that need 1.2 times the
room. Each contender has a process of its own, and they take each step in turn, in rotating order. The last has no
limit: a second process holds all of the card but that room, so it runs alone.
"""

import collections
import dataclasses
import multiprocessing
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor

from frameworks import MIB, OWN, POOL, start, train, training

USUAL, LONG, PERIOD, STEPS, EXCESS = 512, 1024, 20, 100, 1.2
LENGTHS = [LONG if step % PERIOD == PERIOD // 2 else USUAL for step in range(STEPS)]
SPILL = "8G"
UNLIMITED, UNUSED, LIMITED, CROWDED = "no limit", "no limit, SPILL set", "LIMIT and SPILL", "crowded card and SPILL"
_hoard: list[object] = []


@dataclasses.dataclass
class Step:
    loss: float
    seconds: float
    pages_made: int
    peak_spilled: int


def configure(limit: int | None, spill: str | None) -> None:
    import cudapool

    start(POOL)
    training()
    cudapool.set_limit(limit)
    cudapool.set_spill(spill)


def step(length: int) -> Step | None:
    """None if memory runs out."""
    import cudapool
    import torch

    try:
        done = train(length, False)
    except torch.OutOfMemoryError:
        return None
    stats = cudapool.stats()
    return Step(done.loss, done.seconds, stats.host_pages_made, stats.peak_spilled_bytes)


def held_and_peak() -> tuple[int, int]:
    import cudapool

    return cudapool.stats().held_bytes, cudapool.stats().peak_active_bytes


def hoard(leave: int) -> None:
    import torch

    start(OWN)
    _hoard.append(torch.empty(torch.cuda.mem_get_info()[0] - leave, dtype=torch.uint8, device="cuda"))


def worker(limit: int | None, spill: str | None) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), initializer=configure, initargs=(limit, spill))


def train_in_turn(workers: dict[str, ProcessPoolExecutor], lengths: list[int]) -> dict[str, list[Step]]:
    steps: dict[str, list[Step]] = {name: [] for name in workers}
    order = collections.deque(workers)
    for length in lengths:
        order.rotate()
        for name in order:
            steps[name].append(workers[name].submit(step, length).result(timeout=120) or sys.exit(f"{name} ran out"))
    return steps


def find_room() -> int:
    """The limit that a long step passes by `EXCESS`. It checks that the step then fails without spilling."""
    import cudapool

    with worker(None, None) as probe:
        train_in_turn({UNLIMITED: probe}, [USUAL, LONG])
        room = int(probe.submit(held_and_peak).result()[1] / EXCESS)
        probe.submit(cudapool.set_limit, room).result()
        if probe.submit(step, LONG).result():
            sys.exit("a long step fits without spilling")
    print(f"With {room // MIB} MiB and no spilling, a long step runs out of memory.", flush=True)
    return room


def train_crowded(job: ProcessPoolExecutor, room: int) -> list[Step]:
    # The first steps load the libraries, whose memory is not the pool's.
    steps = train_in_turn({CROWDED: job}, LENGTHS[:2])[CROWDED]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as neighbour:
        neighbour.submit(hoard, room - job.submit(held_and_peak).result()[0]).result()
        return steps + train_in_turn({CROWDED: job}, LENGTHS[2:])[CROWDED]


def report(name: str, steps: list[Step], unlimited: list[Step]) -> bool:
    """Prints a row, and returns whether the losses agree."""
    peaks = [at for at, length in enumerate(LENGTHS) if length == LONG]
    usual = [at for at in range(peaks[0], STEPS) if at not in peaks]
    ours, theirs = (statistics.median(run[at].seconds for at in usual) for run in (steps, unlimited))
    later_peak = statistics.median(steps[at].seconds for at in peaks[1:])
    made = [steps[at].pages_made - steps[at - 1].pages_made for at in peaks]
    is_same = [it.loss for it in steps] == [it.loss for it in unlimited]
    print(
        f"| {name} | {ours * 1e3:.2f} | {ours / theirs:.3f} | {steps[peaks[0]].seconds * 1e3:.0f} "
        f"| {later_peak * 1e3:.0f} | {steps[-1].peak_spilled // MIB} | {', '.join(map(str, made))} "
        f"| {'the same' if is_same else 'DIFFERENT'} |",
        flush=True,
    )
    return is_same


def main() -> None:
    room = find_room()
    workers = {UNLIMITED: worker(None, None), UNUSED: worker(None, SPILL), LIMITED: worker(room, SPILL)}
    crowded = worker(None, SPILL)
    for started in [it.submit(held_and_peak) for it in [*workers.values(), crowded]]:
        started.result()
    runs = train_in_turn(workers, LENGTHS)
    print(
        "| Run | Usual step, ms | Ratio | First peak, ms | Later peaks, ms | Spilled, MiB | New host pages | Losses |"
    )
    print("|---" * 8 + "|")
    agree = [report(name, steps, runs[UNLIMITED]) for name, steps in runs.items()]
    for finished in workers.values():
        finished.shutdown()
    if not all([*agree, report(CROWDED, train_crowded(crowded, room), runs[UNLIMITED])]):
        sys.exit("spilling changed the losses")


if __name__ == "__main__":
    main()
