"""PyTorch and CuPy on their own pools and on cudapool. Needs a GPU, both frameworks and the cudapool package.

training  A transformer on sequences of varying length: losses, time and peak held memory.
small     A small MLP whose steps are bound by launches: losses and time.
turns     The two frameworks take turns to use 60% of the card.

A process cannot change its allocator, so each contender gets its own. They take each step in turn, in rotating order,
so that a slow spell of the host falls on all alike. A step ends by reading its loss. A pass's time is the sum over its
steps of each one's median time in the timed passes. Held memory is the fall in cudaMemGetInfo's free bytes, read three
times in every step of a first, untimed pass.
"""

import collections
import dataclasses
import functools
import multiprocessing
import os
import random
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

OWN, EXPANDABLE, POOL = "PyTorch", "PyTorch, expandable segments", "cudapool"
LAYERS, WIDTH, HEADS, VOCABULARY, BATCH = 12, 768, 12, 32_000, 16
LENGTHS = random.Random(0).choices(range(64, 1025), k=16)
TIMED_PASSES = 5
SMALL_STEPS, SMALL_ROUNDS = 20, 50
SHARE, TURNS = 0.6, 3
MIB = 1 << 20


def start(contender: str) -> None:
    """Runs first in a contender's process, and leaves the GPU alone."""
    # For results that repeat bit for bit.
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    if contender == EXPANDABLE:
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
    import torch

    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False
    if contender == POOL:
        import cudapool

        cudapool.use_in_pytorch()


class Training:
    def __init__(self) -> None:
        import torch

        self.torch = torch
        torch.manual_seed(0)
        torch.cuda.init()
        self.free_at_start = torch.cuda.mem_get_info()[0]
        self.least_free = self.free_at_start
        with torch.device("cuda"):
            self.embed = torch.nn.Embedding(VOCABULARY, WIDTH)
            layer = torch.nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, 0.0, batch_first=True, norm_first=True)
            self.blocks = torch.nn.TransformerEncoder(layer, LAYERS, enable_nested_tensor=False)
            self.head = torch.nn.Sequential(torch.nn.LayerNorm(WIDTH), torch.nn.Linear(WIDTH, VOCABULARY))
        parameters = torch.nn.ModuleList([self.embed, self.blocks, self.head]).parameters()
        self.optimizer = torch.optim.AdamW(parameters, lr=1e-4)

    def note_memory(self) -> None:
        self.least_free = min(self.least_free, self.torch.cuda.mem_get_info()[0])

    def step(self, length: int, probe: Callable[[], None]) -> float:
        torch = self.torch
        tokens = torch.randint(VOCABULARY, (BATCH, length + 1), device="cuda")
        mask = torch.nn.Transformer.generate_square_subsequent_mask(length, device="cuda")
        with torch.autocast("cuda", torch.bfloat16):
            logits = self.head(self.blocks(self.embed(tokens[:, :-1]), mask, is_causal=True))
            loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
        probe()
        loss.backward()
        probe()
        self.optimizer.step()
        self.optimizer.zero_grad()
        probe()
        return loss.item()


@dataclasses.dataclass
class Step:
    loss: float
    seconds: float
    peak_held: int


@functools.cache
def training() -> Training:
    return Training()


def train(length: int, watch_memory: bool) -> Step:
    job = training()
    probe = job.note_memory if watch_memory else lambda: None
    job.torch.cuda.synchronize()
    began = time.perf_counter()
    loss = job.step(length, probe)
    return Step(loss, time.perf_counter() - began, job.free_at_start - job.least_free)


@functools.cache
def small_training() -> Callable[[], Any]:
    import torch

    torch.manual_seed(0)
    with torch.device("cuda"):
        model = torch.nn.Sequential(*(part for _ in range(8) for part in (torch.nn.Linear(64, 64), torch.nn.Tanh())))
        batch = torch.randn(32, 64)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-2)

    def step() -> Any:
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return step


def train_small() -> Step:
    step, began = small_training(), time.perf_counter()
    loss = [step() for _ in range(SMALL_STEPS)][-1].item()
    return Step(loss, (time.perf_counter() - began) / SMALL_STEPS, 0)


def release() -> None:
    import torch

    training.cache_clear()
    torch.cuda.empty_cache()


def take_turns(contender: str) -> str:
    """Says how it ended. It leaves the card empty for the next contender."""
    import cupy
    import torch

    if contender == POOL:
        import cudapool

        cudapool.use_in_cupy()
    size = int(SHARE * torch.cuda.mem_get_info()[1])
    makers: dict[str, Callable[[int], Any]] = {
        "PyTorch": lambda turn: torch.full((size,), turn, dtype=torch.uint8, device="cuda"),
        "CuPy": lambda turn: cupy.full(size, turn, dtype=cupy.uint8),
    }
    try:
        for turn in range(1, TURNS + 1):
            for name, make in makers.items():
                try:
                    last = int(make(turn)[-1])
                except (torch.OutOfMemoryError, MemoryError) as error:
                    return f"failed in {name}'s turn {turn}: {str(error)[:100]}"
                if last != turn:
                    return f"WRONG contents in {name}'s turn {turn}"
        return f"ran {TURNS} turns each, of {size // MIB} MiB"
    finally:
        torch.cuda.empty_cache()
        cupy.get_default_memory_pool().free_all_blocks()


def pass_seconds(steps: list[Step], pick: Callable[[list[float]], float]) -> float:
    timed = [step.seconds for step in steps[len(LENGTHS) :]]
    return sum(pick(timed[place :: len(LENGTHS)]) for place in range(len(LENGTHS)))


def compare_training(workers: dict[str, ProcessPoolExecutor]) -> bool:
    """Prints the table, and returns whether the losses agree."""
    steps: dict[str, list[Step]] = {name: [] for name in workers}
    # Free bytes are the whole card's, so in the first pass only one process at a time may change them.
    for name, worker in workers.items():
        steps[name] += [worker.submit(train, length, True).result(timeout=120) for length in LENGTHS]
    order = collections.deque(workers)
    for length in LENGTHS * TIMED_PASSES:
        order.rotate()
        for name in order:
            steps[name].append(workers[name].submit(train, length, False).result(timeout=120))

    print(f"{LAYERS} layers of width {WIDTH}, batch {BATCH}, {len(LENGTHS)} lengths, {TIMED_PASSES} timed passes")
    print(f"{'s a pass, from steps at their':30}{'median':>8}{'ratio':>7}{'fastest':>9}{'ratio':>7}", end="")
    print(f"{'slowest':>9}{'held MiB':>10}{'last loss':>11}{'loss gap':>10}")
    for name, done in steps.items():
        median, fastest, slowest = (pass_seconds(done, pick) for pick in (statistics.median, min, max))
        gap = max(abs(ours.loss - theirs.loss) for ours, theirs in zip(done, steps[OWN], strict=True))
        print(
            f"{name:30}{median:8.3f}{median / pass_seconds(steps[OWN], statistics.median):7.3f}"
            f"{fastest:9.3f}{fastest / pass_seconds(steps[OWN], min):7.3f}{slowest:9.3f}"
            f"{done[len(LENGTHS) - 1].peak_held // MIB:10}{done[-1].loss:11.6f}{gap:10.2g}",
            flush=True,
        )
    return [step.loss for step in steps[POOL]] == [step.loss for step in steps[OWN]]


def small_rounds(workers: dict[str, ProcessPoolExecutor]) -> dict[str, list[Step]]:
    rounds: dict[str, list[Step]] = {name: [] for name in workers}
    order = collections.deque(workers)
    for _ in range(SMALL_ROUNDS):
        order.rotate()
        for name in order:
            rounds[name].append(workers[name].submit(train_small).result(timeout=120))
    return rounds


def compare_small(workers: dict[str, ProcessPoolExecutor]) -> bool:
    """Prints the medians, and returns whether the losses agree."""
    rounds = small_rounds(workers)
    medians = {name: statistics.median(step.seconds for step in done) for name, done in rounds.items()}
    print(f"\n{'us a step of a small MLP':30}{'median':>8}{'ratio':>7}")
    for name, median in medians.items():
        print(f"{name:30}{median * 1e6:8.0f}{median / medians[OWN]:7.3f}")
    return [step.loss for step in rounds[POOL]] == [step.loss for step in rounds[OWN]]


def main() -> None:
    spawn = multiprocessing.get_context("spawn")
    workers = {name: ProcessPoolExecutor(1, spawn) for name in (OWN, EXPANDABLE, POOL)}
    for started in [worker.submit(start, name) for name, worker in workers.items()]:
        started.result()

    same_losses = compare_training(workers) & compare_small(workers)
    for worker in workers.values():
        worker.submit(release).result()

    print(f"\nPyTorch and CuPy take turns with {SHARE:.0%} of the card")
    outcomes = {name: workers[name].submit(take_turns, name).result(timeout=120) for name in (OWN, POOL)}
    print(f"{'their own pools':17}{outcomes[OWN]}\n{POOL:17}{outcomes[POOL]}")
    if not same_losses or not outcomes[POOL].startswith("ran"):
        sys.exit("cudapool changed the losses or could not take turns")


if __name__ == "__main__":
    main()
