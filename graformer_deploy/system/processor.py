"""The processor that this runs on."""

import ctypes
import os
import platform
import re
import struct
import sys
from functools import cache
from pathlib import Path
from typing import Literal

from graformer_deploy.errors import UnavailableError
from graformer_deploy.system.executable import ExecutablePages

Instructions = Literal["avx512", "avxvnni", "avx2", "sse2", "neon", "armv8"]

INSTRUCTION_NAMES: dict[Instructions, str] = {
    "avx512": "AVX-512 VNNI",
    "avxvnni": "AVX-VNNI",
    "avx2": "AVX2",
    "sse2": "SSE2",
    "neon": "Arm NEON",
    "armv8": "Armv8.0 NEON",
}
"""The instruction sets that the CPU kernel is written for, fastest first."""

WINDOWS_SUFFIX = "_win64"
"""Each function of x86 code has a second entry point for Microsoft's calling convention, named with this suffix."""

# What each needs, by NumPy's names. NumPy asks the processor itself, and whether the system saves its registers.
_FEATURES: dict[Instructions, tuple[str, ...]] = {
    "avx512": ("AVX2", "FMA3", "AVX512F", "AVX512BW", "AVX512DQ", "AVX512VL", "AVX512VNNI"),
    "avxvnni": ("AVX2", "FMA3", "AVXVNNI"),
    "avx2": ("AVX2", "FMA3"),
    "sse2": ("SSE2",),
    "neon": ("ASIMDDP", "ASIMDHP"),
    "armv8": ("ASIMD",),
}

# push rbx; mov eax, 7; mov ecx, 1; cpuid; pop rbx; ret. It returns EAX under Linux's convention and Microsoft's.
_CPUID_LEAF_7_1 = bytes.fromhex("53 b807000000 b901000000 0fa2 5b c3")
_AVX_VNNI_BIT = 1 << 4


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    line = re.search(r"^model name\s*: (.+)", info.read_text(), re.MULTILINE) if info.exists() else None
    return line[1] if line else platform.processor() or platform.machine()


def has_vnni() -> bool:
    """Whether the processor is known to have x86's INT8 dot products, at any vector width."""
    return not _processor_features().isdisjoint({"AVX512VNNI", "AVXVNNI"})


def runnable_instructions() -> list[Instructions]:
    """The instruction sets that this process can run, fastest first. Having none is an `UnavailableError`."""
    present, bits = _processor_features(), 8 * struct.calcsize("P")
    runnable = [name for name, needed in _FEATURES.items() if present.issuperset(needed)]
    is_supported = sys.platform == "linux" or (sys.platform == "win32" and "sse2" in runnable)
    if bits != 64 or not runnable or not is_supported:
        raise UnavailableError(
            "the CPU kernel is for Linux on x86-64 or 64-bit Arm, and for Windows on x86-64; "
            f"this is {bits}-bit {platform.system()} on {platform.machine()}"
        )
    return runnable


@cache
def _processor_features() -> frozenset[str]:
    import numpy as np

    core = np._core if int(np.__version__.split(".")[0]) >= 2 else np.core  # type: ignore[attr-defined]
    features = {name for name, present in core._multiarray_umath.__cpu_features__.items() if present}
    if "AVX2" in features and _has_avx_vnni():
        features.add("AVXVNNI")
    return frozenset(features)


def _has_avx_vnni() -> bool:
    """NumPy does not ask for it, and under an emulator /proc/cpuinfo describes the host, so this runs CPUID."""
    if struct.calcsize("P") != 8:
        return False
    try:
        pages = ExecutablePages(_CPUID_LEAF_7_1)
    except UnavailableError:
        return False
    return bool(ctypes.CFUNCTYPE(ctypes.c_uint32)(pages.start)() & _AVX_VNNI_BIT)
