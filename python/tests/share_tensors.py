"""Shares tensors of mixed sizes with a second process, and empties PyTorch's cache between them."""

import random
from collections import deque
from typing import Any

import torch
import torch.multiprocessing

COUNT = 100
SIZES = [1, 1000, 70_000, 300_000, 1_500_000, 3_000_000, 12_000_000]
# Both sides keep a few, so that blocks have live neighbours and are freed out of turn.
KEPT = 3
PATIENCE = 30


def receive(tensors: Any, verdicts: Any) -> None:
    kept: deque[tuple[int, torch.Tensor]] = deque(maxlen=KEPT)
    for number in range(COUNT):
        tensor = tensors.get(timeout=PATIENCE)
        tensor.add_(1)
        kept.append((number + 1, tensor))
        verdicts.put(all(bool((old == value).all()) for value, old in kept))


def main() -> None:
    context = torch.multiprocessing.get_context("spawn")
    tensors, verdicts = context.Queue(), context.Queue()
    receiver = context.Process(target=receive, args=(tensors, verdicts), daemon=True)
    receiver.start()
    dice = random.Random(1)
    kept: deque[torch.Tensor] = deque(maxlen=KEPT)
    for number in range(COUNT):
        # This leaves the pool a large segment for the next blocks to share.
        torch.empty(dice.choice(SIZES) * 8, device="cuda")
        torch.cuda.empty_cache()
        kept.append(torch.empty(dice.choice(SIZES), device="cuda"))
        tensor = torch.full((dice.choice(SIZES),), number, device="cuda")
        tensors.put(tensor)
        assert verdicts.get(timeout=PATIENCE), f"the receiver found wrong values at tensor {number}"
        assert bool((tensor == number + 1).all()), f"the receiver's write to tensor {number} did not arrive"
        del tensor
        torch.cuda.ipc_collect()
        torch.cuda.empty_cache()
    receiver.join()
    assert receiver.exitcode == 0
    print(f"shared {COUNT} tensors")


if __name__ == "__main__":
    main()
