"""A training loop that keeps one tensor of each step. Usage: leaking_loop.py STEPS MIB_A_STEP"""

import sys

import torch


def remember(history, size):
    history.append(torch.empty(size, dtype=torch.uint8, device="cuda"))  # the leak


def train(steps, size):
    weights = [torch.ones(1024, 1024, device="cuda", requires_grad=True) for _ in range(8)]
    optimizer = torch.optim.SGD(weights, lr=0.1, momentum=0.9)
    history = []
    for _ in range(steps):
        batch = torch.ones(1024, 1024, device="cuda")  # the batch
        for weight in weights:
            batch = batch * weight
        batch.sum().backward()  # the backward pass
        optimizer.step()
        optimizer.zero_grad()
        remember(history, size)


train(int(sys.argv[1]), int(sys.argv[2]) << 20)
