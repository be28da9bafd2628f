"""The training loop: on one device, or on several under `torchrun`."""

import json
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from graformer_deploy.bundle.directory import sha256
from graformer_deploy.errors import CheckError, InputError
from graformer_deploy.model.checkpoint import Checkpoint, checkpoint_bytes
from graformer_deploy.model.network import GraFormer
from graformer_train import devices
from graformer_train.data import TrainingData
from graformer_train.loaders import derive_seed
from graformer_train.losses import Objective, predict
from graformer_train.optimise import Optimiser
from graformer_train.recipes import Recipe
from graformer_train.run_directory import Record, RunDirectory
from graformer_train.transfer import copy_weights
from graformer_train.views import Batch


class Outcome(NamedTuple):
    log: list[Record]
    resumed_from: int
    """The step that the directory had already reached."""


def train(
    recipe: Recipe,
    data: TrainingData,
    out: Path,
    start: Checkpoint | None = None,
    device_name: str = "auto",
    mixed_precision: bool | None = None,
    compiled: bool | None = None,
    on_step: Callable[[int, int, Record | None], None] = lambda step, steps, record: None,
    teacher: Checkpoint | None = None,
) -> Outcome:
    """Train a model, from where the run in `out` stopped if there is one.

    Args:
        recipe: What to train, and how.
        data: What to train and validate on.
        out: The run's directory.
        start: The first weights. They are scored first, and stay the best until they are beaten.
        device_name: `auto`, `cpu` or `cuda`.
        mixed_precision: BF16 GEMMs. By default, on a GPU that has them.
        compiled: `torch.compile`. By default, on a GPU that it supports.
        on_step: Called with the steps done and the steps in all, and with a record whenever one is saved.
        teacher: A model whose poses are learned along with the true ones.
    """
    if teacher:
        _check_teacher(teacher, data)
    with devices.process_group(device_name) as (device, rank, world):
        mixed_precision, compiled = devices.choose_speed_ups(device, mixed_precision, compiled)
        devices.keep_freed_memory()
        torch.manual_seed(recipe.seed)
        network = GraFormer(recipe.model, data.frontend.skeleton)
        if start:
            copy_weights(start.network, network)
        checkpoint = Checkpoint(network.to(device), data.frontend.normalisation)
        optimiser = Optimiser(network, recipe)
        loader = data.loader(recipe, device, rank, world)
        steps_an_epoch = max(1, loader.size // (recipe.batch_size * world))
        steps = recipe.steps or recipe.epochs * steps_an_epoch

        models = [sha256(checkpoint_bytes(model)) if model else None for model in (start, teacher)]
        with RunDirectory(out, json.dumps([repr(recipe), data.digest, world, models]), writer=rank == 0) as run:

            def record(step: int, loss: float | None, poses_per_s: float | None) -> None:
                error_mm = data.validation_mpjpe_mm(network)
                if not math.isfinite(error_mm + (loss or 0)):
                    raise CheckError(f"training diverged by step {step}; lower the learning rate")
                log.append(Record(step, loss, error_mm, poses_per_s))
                run.save(checkpoint, optimiser, log)
                on_step(step, steps, log[-1])

            log = run.restore(checkpoint, optimiser)
            if world > 1:
                dist.barrier()  # every process has read the directory before the first one writes to it
            resumed_from = log[-1].step if log else 0
            if start and not log:
                record(0, None, None)
            loss_of = _loss_function(Objective(network, recipe.loss, mixed_precision), teacher, world, compiled)

            for first in range(resumed_from, steps, recipe.save_steps):
                last = min(first + recipe.save_steps, steps)
                network.train()
                total = torch.zeros((), device=device)
                began = time.perf_counter()
                for step in range(first, last):
                    _seed_dropout(derive_seed(recipe.seed, step, rank), device)
                    torch.compiler.cudagraph_mark_step_begin()
                    loss = loss_of(loader.batch(step))
                    loss.backward()
                    total += loss.detach()
                    optimiser.step(recipe.rate_factor(step, steps, steps_an_epoch))
                    on_step(step + 1, steps, None)
                if world > 1:
                    dist.all_reduce(total)
                batches = (last - first) * world
                mean_loss = total.item() / batches
                record(last, mean_loss, batches * recipe.batch_size / (time.perf_counter() - began))
        return Outcome(log, resumed_from)


def _check_teacher(teacher: Checkpoint, data: TrainingData) -> None:
    ours, theirs = data.frontend.normalisation, teacher.normalisation
    same_inputs = all(
        getattr(ours, key) == getattr(theirs, key) for key in ("kind", "radius", "centre", "two_conventions")
    )
    if teacher.network.skeleton.joint_names != data.frontend.skeleton.joint_names or not same_inputs:
        raise InputError("the teacher must have the same joints and normalisation as the model that it teaches")


def _loss_function(
    objective: Objective, teacher: Checkpoint | None, world: int, compiled: bool
) -> Callable[[Batch], Tensor]:
    device = objective.network.input.weight.device
    loss_of: Callable = DistributedDataParallel(objective, broadcast_buffers=False) if world > 1 else objective
    if compiled:
        loss_of = devices.compile_for(device, loss_of)
    if teacher is None:
        return loss_of
    teaching = teacher.network.to(device).eval()

    def taught_loss(batch: Batch) -> Tensor:
        with torch.no_grad():
            taught = predict(teaching, batch.inputs, objective.mixed_precision)
        return loss_of(batch, taught)

    return taught_loss


def _seed_dropout(seed: int, device: torch.device) -> None:
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
