"""The training loop: on one device, or on several under `torchrun`."""

import ctypes
import json
import math
import os
import platform
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from graformer_deploy.bundle.directory import sha256
from graformer_deploy.errors import CheckError, InputError, UnavailableError
from graformer_deploy.model.checkpoint import Checkpoint, checkpoint_bytes
from graformer_deploy.model.network import GraFormer
from graformer_train.data import TrainingData
from graformer_train.feeds import derive_seed
from graformer_train.optimise import Objective, Optimiser
from graformer_train.recipes import Recipe
from graformer_train.run_directory import Record, RunDirectory


def is_main_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def train(
    recipe: Recipe,
    data: TrainingData,
    out: Path,
    start: Checkpoint | None = None,
    device_name: str = "auto",
    mixed_precision: bool | None = None,
    compiled: bool | None = None,
    on_step: Callable[[int, int, Record | None], None] = lambda step, steps, record: None,
) -> list[Record]:
    """Train into the directory `out`, from where its last save stopped if it has one. Returns the log.

    `start` gives the first weights. Mixed precision and `torch.compile` default to on for a GPU.
    """
    with _process_group(device_name) as (device, rank, world):
        gpu = device.type == "cuda"
        _keep_freed_memory()
        torch.manual_seed(recipe.seed)
        network = GraFormer(recipe.model, data.frontend.skeleton).to(device)
        if start:
            network.load_state_dict(start.network.state_dict())
        checkpoint = Checkpoint(network, data.frontend.normalisation)
        optimiser = Optimiser(network, recipe)
        feed = data.feed(recipe, device, rank, world)
        steps_an_epoch = max(1, feed.size // (recipe.batch_size * world))
        steps = recipe.steps or recipe.epochs * steps_an_epoch

        origin = sha256(checkpoint_bytes(start)) if start else None
        with RunDirectory(out, json.dumps([repr(recipe), data.digest, world, origin]), writer=rank == 0) as run:
            log = run.restore(checkpoint, optimiser)
            objective: Callable = Objective(network, recipe.loss, gpu if mixed_precision is None else mixed_precision)
            if world > 1:
                objective = DistributedDataParallel(objective, broadcast_buffers=False)
            if gpu if compiled is None else compiled:
                objective = torch.compile(objective, dynamic=False, mode="reduce-overhead" if gpu else None)

            for first in range(log[-1].step if log else 0, steps, recipe.save_steps):
                last = min(first + recipe.save_steps, steps)
                network.train()
                total, began = torch.zeros((), device=device), time.perf_counter()
                for step in range(first, last):
                    torch.default_generator.manual_seed(seed := derive_seed(recipe.seed, step, rank))  # for dropout
                    if gpu:
                        torch.cuda.manual_seed(seed)
                    torch.compiler.cudagraph_mark_step_begin()
                    loss = objective(*feed.batch(step))
                    loss.backward()
                    total += loss.detach()
                    optimiser.step(recipe.rate_factor(step, steps, steps_an_epoch))
                    on_step(step + 1, steps, None)
                if world > 1:
                    dist.all_reduce(total)
                mean_loss = total.item() / (last - first) / world
                rate = (last - first) * recipe.batch_size * world / (time.perf_counter() - began)
                log.append(Record(last, mean_loss, data.validation_mpjpe_mm(network), rate))
                if not math.isfinite(mean_loss + log[-1].val_mpjpe_mm):
                    raise CheckError(f"training diverged by step {last}; lower the learning rate")
                run.save(checkpoint, optimiser, log)
                on_step(last, steps, log[-1])
        return log


def _keep_freed_memory() -> None:
    """glibc returns each step's activations to the kernel and faults them in again: a third of a step on a CPU."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 2**30)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)


@contextmanager
def _process_group(device_name: str) -> Iterator[tuple[torch.device, int, int]]:
    """This process's device, its rank and the number of processes."""
    if device_name not in ("auto", "cpu", "cuda"):
        raise InputError(f"the device is {device_name!r}; expected auto, cpu or cuda")
    if device_name == "cuda" and not torch.cuda.is_available():
        raise UnavailableError("torch sees no CUDA device; use --device cpu, or install a CUDA build of torch")
    device = torch.device("cpu")
    if device_name != "cpu" and torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
        torch.cuda.set_device(device)
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield device, 0, 1
        return
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield device, dist.get_rank(), dist.get_world_size()
    finally:
        dist.destroy_process_group()
