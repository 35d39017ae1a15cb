"""Train an MLP on several GPUs with every product on tritongemm's kernels, and compare with one process on torch's.

    torchrun --standalone --nproc-per-node 2 examples/distributed.py [ddp] [fsdp] [tp]

With no GPU, set TRITON_INTERPRET=1: the ranks then use gloo, and run the same kernels on the CPU.
"""

import argparse
import copy
import os

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import tritongemm as tg

STRATEGIES = ("ddp", "fsdp", "tp")
WIDTH, ROWS_PER_RANK, STEPS = 32, 16, 5


def spread(model: nn.Module, strategy: str, mesh: DeviceMesh) -> nn.Module:
    if strategy == "ddp":
        return nn.parallel.DistributedDataParallel(model)
    if strategy == "fsdp":
        return fully_shard(model, mesh=mesh)
    return parallelize_module(model, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})


def train(model: nn.Module, x: Tensor) -> Tensor:
    """Learn the identity for a few steps, and return the last loss."""
    optimizer = torch.optim.SGD(model.parameters(), lr=1.0)
    for _ in range(STEPS):
        loss = (model(x) - x).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return loss.detach()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("strategies", nargs="*", metavar="STRATEGY", help=f"{', '.join(STRATEGIES)}; by default, all")
    strategies = parser.parse_args().strategies or STRATEGIES
    if not set(strategies) <= set(STRATEGIES) or "RANK" not in os.environ:
        parser.error(f"start this with torchrun, and choose from {', '.join(STRATEGIES)}")

    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if device == "cuda" else "gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    mesh = init_device_mesh(device, (ranks,))

    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(WIDTH, WIDTH * ranks), nn.GELU(), nn.Linear(WIDTH * ranks, WIDTH)).to(device)
    x = torch.randn(ROWS_PER_RANK * ranks, WIDTH, device=device)

    results = []
    tg.enable(force=True)  # each rank is a process, and switches for itself
    for strategy in strategies:
        before = tg.stats()["taken"]
        # Tensor parallelism shares out the weights; the other two share out the rows.
        loss = train(spread(copy.deepcopy(model), strategy, mesh), x if strategy == "tp" else x.chunk(ranks)[rank])
        dist.all_reduce(loss)
        results.append((strategy, loss / ranks, tg.stats()["taken"] - before))
    tg.disable()
    dist.destroy_process_group()

    # This comes last because gloo may abort a process that exits right after a collective.
    expected = train(model, x)
    if rank == 0:
        for strategy, loss, taken in results:
            print(f"{strategy}: loss {loss:.6f}, one process on torch {expected:.6f}, {taken} products ours")


if __name__ == "__main__":
    main()
