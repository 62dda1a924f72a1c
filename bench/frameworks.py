"""PyTorch and CuPy on their own pools and on cudapool. Needs a GPU, both frameworks and the cudapool package.

training  A transformer on sequences of varying length: losses, time and peak held memory.
turns     The two frameworks take turns to use 60% of the card.

A process cannot change its allocator, so each contender gets its own. Training passes alternate between the
contenders, so that drift in the GPU's clocks falls on all alike. Held memory is the fall in cudaMemGetInfo's free
bytes, read in the middle and at the end of every step of a first, untimed pass.
"""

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

    def step(self, length: int, probe: Callable[[], None]) -> Any:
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
        return loss.detach()


@dataclasses.dataclass
class Pass:
    losses: list[float]
    seconds: float
    peak_held: int


@functools.cache
def training() -> Training:
    return Training()


def train(watch_memory: bool) -> Pass:
    job = training()
    probe = job.note_memory if watch_memory else lambda: None
    job.torch.cuda.synchronize()
    began = time.perf_counter()
    losses = job.torch.stack([job.step(length, probe) for length in LENGTHS]).tolist()
    return Pass(losses, time.perf_counter() - began, job.free_at_start - job.least_free)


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


def compare_training(workers: dict[str, ProcessPoolExecutor]) -> bool:
    """Prints the table, and returns whether the losses agree."""
    passes: dict[str, list[Pass]] = {name: [] for name in workers}
    # One at a time: free bytes are the whole card's, and an idle process does not change them.
    for index in range(1 + TIMED_PASSES):
        for name, worker in workers.items():
            passes[name].append(worker.submit(train, index == 0).result(timeout=120))

    losses = {name: [loss for one in done for loss in one.losses] for name, done in passes.items()}
    times = {name: [one.seconds for one in done[1:]] for name, done in passes.items()}
    print(f"{LAYERS} layers of width {WIDTH}, batch {BATCH}, {len(LENGTHS)} lengths; median of {TIMED_PASSES} passes")
    print(f"{'':30}{'s a pass':>9}{'range':>16}{'ratio':>7}{'held MiB':>10}{'last loss':>11}{'loss gap':>10}")
    for name in workers:
        median = statistics.median(times[name])
        gap = max(abs(ours - theirs) for ours, theirs in zip(losses[name], losses[OWN], strict=True))
        print(
            f"{name:30}{median:9.3f}{min(times[name]):8.3f} -{max(times[name]):6.3f}"
            f"{median / statistics.median(times[OWN]):7.3f}{passes[name][0].peak_held // MIB:10}"
            f"{losses[name][-1]:11.6f}{gap:10.2g}",
            flush=True,
        )
    return losses[POOL] == losses[OWN]


def main() -> None:
    spawn = multiprocessing.get_context("spawn")
    workers = {name: ProcessPoolExecutor(1, spawn) for name in (OWN, EXPANDABLE, POOL)}
    for started in [worker.submit(start, name) for name, worker in workers.items()]:
        started.result()

    same_losses = compare_training(workers)
    for worker in workers.values():
        worker.submit(release).result()

    print(f"\nPyTorch and CuPy take turns with {SHARE:.0%} of the card")
    outcomes = {name: workers[name].submit(take_turns, name).result(timeout=120) for name in (OWN, POOL)}
    print(f"{'their own pools':17}{outcomes[OWN]}\n{POOL:17}{outcomes[POOL]}")
    if not same_losses or not outcomes[POOL].startswith("ran"):
        sys.exit("cudapool changed the losses or could not take turns")


if __name__ == "__main__":
    main()
