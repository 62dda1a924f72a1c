"""Trains a small model on PyTorch's cudaMallocAsync backend, and prints its results and memory statistics."""

import os
import sys

from libraries import load_torch

os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "backend:cudaMallocAsync"
torch = load_torch()


def report(when: str) -> None:
    torch.cuda.synchronize()
    used, most_used = torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()
    reserved, most_reserved = torch.cuda.memory_reserved(), torch.cuda.max_memory_reserved()
    # The driver's reserved memory includes its own gaps, which depend on timing. So only its bounds are compared.
    assert used <= reserved <= most_reserved <= most_used + (160 << 20) and most_reserved >= most_used
    print(f"{when}: used {used}, at most {most_used}")
    print(f"{when}: reserved {reserved}, at most {most_reserved}", file=sys.stderr)


def train() -> None:
    model = torch.nn.Sequential(torch.nn.Linear(512, 2048), torch.nn.ReLU(), torch.nn.Linear(2048, 16)).cuda()
    optimizer = torch.optim.Adam(model.parameters())
    inputs, targets = torch.randn(1024, 512, device="cuda"), torch.randn(1024, 16, device="cuda")
    for step in range(30):
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(inputs), targets)
        loss.backward()
        optimizer.step()
        if step % 10 == 0:
            report(f"step {step}, loss {loss.item():.6f}")


def replay_a_graph() -> None:
    values, graph = torch.ones(1 << 20, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        values.copy_((values * 2 + 1).sqrt())
    for _ in range(3):
        graph.replay()
    report(f"graph, sum {values.sum().item():.1f}")


assert torch.cuda.get_allocator_backend() == "cudaMallocAsync"
torch.manual_seed(0)
train()
report("trained")
torch.cuda.reset_peak_memory_stats()
report("peaks reset")
torch.empty(300 << 20, dtype=torch.uint8, device="cuda")
report("a large tensor")
torch.cuda.empty_cache()
report("emptied")
replay_a_graph()
