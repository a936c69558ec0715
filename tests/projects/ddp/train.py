"""Data-parallel training on the CPU. Each worker starts from other weights, and sees other data."""

import torch
from torch import distributed
from torch.nn.parallel import DistributedDataParallel

distributed.init_process_group("gloo")
torch.manual_seed(distributed.get_rank())
model = DistributedDataParallel(torch.nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(20):
    inputs = torch.randn(8, 4)
    optimizer.zero_grad()
    (model(inputs) - inputs.sum(1, keepdim=True)).square().mean().backward()
    optimizer.step()
# One write, since the processes of a worker share its log.
print(f"weights {distributed.get_world_size()} {model.module.weight.tolist()}\n", end="")
distributed.destroy_process_group()
