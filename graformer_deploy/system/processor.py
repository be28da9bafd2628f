"""The processor that this runs on."""

import os
import platform
import re
from pathlib import Path


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cpu_name() -> str:
    return _cpu_field("model name") or platform.processor() or platform.machine()


def has_vnni() -> bool:
    """Whether the processor is known to have x86's INT8 dot products."""
    return "_vnni" in _cpu_field("flags")


def _cpu_field(name: str) -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(rf"^{name}\s*: (.+)", info.read_text(), re.MULTILINE) if info.exists() else None
    return found[1] if found else ""
