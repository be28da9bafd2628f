"""Where training runs, and what that device can do."""

import ctypes
import os
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec

import torch
import torch.distributed as dist

from graformer_deploy.errors import InputError, UnavailableError

_FIRST_WITH_BF16, _FIRST_WITH_TRITON = (8, 0), (7, 0)  # compute capabilities


def is_main_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def choose_speed_ups(device: torch.device, mixed_precision: bool | None, compiled: bool | None) -> tuple[bool, bool]:
    """Whether to use BF16 and `torch.compile`. Where the user did not say, each is on for a GPU that can."""
    if device.type != "cuda":
        return bool(mixed_precision), bool(compiled)
    capability = torch.cuda.get_device_capability(device)
    has_bf16 = capability >= _FIRST_WITH_BF16
    can_compile = capability >= _FIRST_WITH_TRITON and find_spec("triton") is not None
    if mixed_precision and not has_bf16:
        raise UnavailableError("this GPU has no BF16 arithmetic; leave out --mixed-precision")
    if compiled and not can_compile:
        raise UnavailableError("torch.compile needs Triton and a GPU from Volta on; leave out --compile")
    return has_bf16 and mixed_precision is not False, can_compile and compiled is not False


def compile_for(device: torch.device, function: Callable) -> Callable:
    if device.type == "cuda":
        return torch.compile(function, dynamic=False, mode="reduce-overhead")
    # The patterns would put in flash attention, whose backward pass on so few joints takes three times the whole step.
    return torch.compile(function, dynamic=False, options={"pattern_matcher": False})


def keep_freed_memory() -> None:
    """glibc returns each step's activations to the kernel and faults them in again: a third of a step on a CPU."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 2**30)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)


@contextmanager
def process_group(device_name: str) -> Iterator[tuple[torch.device, int, int]]:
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
