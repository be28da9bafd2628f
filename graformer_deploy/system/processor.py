"""The processor that this runs on."""

import os
import platform
import re
import struct
import sys
from functools import cache
from pathlib import Path
from typing import Literal

from graformer_deploy.errors import UnavailableError

Instructions = Literal["avx512", "avx2", "neon"]

INSTRUCTION_NAMES: dict[Instructions, str] = {"avx512": "AVX-512 VNNI", "avx2": "AVX2", "neon": "Arm NEON"}
"""The instruction sets that the CPU kernel is written for, fastest first."""

# What each needs, by NumPy's names. NumPy asks the processor itself, and whether the system saves its registers.
_FEATURES: dict[Instructions, tuple[str, ...]] = {
    "avx512": ("AVX2", "FMA3", "AVX512F", "AVX512BW", "AVX512DQ", "AVX512VL", "AVX512VNNI"),
    "avx2": ("AVX2", "FMA3"),
    "neon": ("ASIMDDP", "ASIMDHP"),
}


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cpu_name() -> str:
    return _cpu_field("model name") or platform.processor() or platform.machine()


def has_vnni() -> bool:
    """Whether the processor is known to have x86's INT8 dot products, at any vector width."""
    return "_vnni" in _cpu_field("flags")


def runnable_instructions() -> list[Instructions]:
    """The instruction sets that this process can run, fastest first. Having none is an `UnavailableError`."""
    if sys.platform != "linux" or struct.calcsize("P") != 8:
        here = f"{8 * struct.calcsize('P')}-bit {platform.system()}"
        raise UnavailableError(f"the CPU kernel is for 64-bit Linux, and this is {here}")
    present = _processor_features()
    runnable = [name for name, needed in _FEATURES.items() if present.issuperset(needed)]
    if not runnable:
        raise UnavailableError("this processor has neither AVX2 with FMA, nor Arm's dot products with FP16")
    return runnable


@cache
def _processor_features() -> frozenset[str]:
    import numpy as np

    core = np._core if int(np.__version__.split(".")[0]) >= 2 else np.core  # type: ignore[attr-defined]
    return frozenset(name for name, present in core._multiarray_umath.__cpu_features__.items() if present)


def _cpu_field(name: str) -> str:
    info = Path("/proc/cpuinfo")
    line = re.search(rf"^{name}\s*: (.+)", info.read_text(), re.MULTILINE) if info.exists() else None
    return line[1] if line else ""
