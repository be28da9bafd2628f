"""Compiling the kernel for a GPU that need not be here, and reading what the compiler made."""

import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from graformer_deploy.errors import UnavailableError
from graformer_deploy.export.fused.kernel import graformer
from graformer_deploy.export.fused.program import Shape

_POINTERS = {"float16": "*fp16", "float32": "*fp32", "int32": "*i32"}


class Tiling(NamedTuple):
    columns: int
    """Joints that one thread block holds."""
    warps: int
    stages: int
    """How many steps' weights are in shared memory or on their way."""


@dataclass(frozen=True)
class Cubin:
    code: bytes
    entry: str
    threads: int
    shared_bytes: int
    null_pointers: int
    registers: int
    spilled_bytes: int
    ptx: str


def specialise(shape: Shape, constants: dict[str, np.ndarray], tiling: Tiling) -> dict[str, int]:
    """The kernel's compile-time arguments."""
    return {
        "STEPS": len(constants["weights"]),
        "JOINTS": shape.joints,
        "WIDTH": shape.width,
        "HEADS": shape.heads,
        "HEAD_ROWS": shape.head_rows,
        "TERMS": shape.terms,
        "COLUMNS": tiling.columns,
        "GROUP": shape.group(tiling.columns),
        "STAGES": tiling.stages,
    }


def compile_cubin(shape: Shape, constants: dict[str, np.ndarray], tiling: Tiling, arch: int) -> Cubin:
    pointers = {name: _POINTERS[array.dtype.name] for name, array in constants.items()}
    arguments = {"keypoints": "*fp32", "poses": "*fp32", **pointers, "batch": "i32"}
    fixed = specialise(shape, constants, tiling)
    aligned = {(2 + n,): [["tt.divisibility", 16]] for n in range(len(constants))}  # the caller's two need not be
    source = ASTSource(graformer, arguments | dict.fromkeys(fixed, "constexpr"), fixed, aligned)
    options = {"num_warps": tiling.warps, "enable_fp_fusion": True}
    with triton.knobs.compilation.scope(), triton.knobs.language.scope():
        triton.knobs.compilation.disable_line_info = True  # it would hold the paths of this machine
        triton.knobs.language.default_fp_fusion = True
        kernel = triton.compile(source, GPUTarget("cuda", arch, 32), options)
    metadata, ptx, code = kernel.metadata, kernel.asm["ptx"], kernel.asm["cubin"]
    if metadata.global_scratch_size or metadata.profile_scratch_size:
        raise UnavailableError(f"Triton {triton.__version__} wants scratch memory for the kernel; use another version")
    with tempfile.TemporaryDirectory() as directory:
        (file := Path(directory, "kernel.cubin")).write_bytes(code)
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file], text=True)
    registers, stack = (int(re.findall(rf"{name}:(\d+)", usage)[0]) for name in ("REG", "STACK"))
    # Triton appends pointers to its scratch memory, and may launch more warps than were asked for.
    null_pointers = len(re.findall(rf"\.param .* {metadata.name}_param_\d+", ptx)) - len(arguments)
    threads = int(re.findall(r"\.reqntid (\d+)", ptx)[0])
    return Cubin(code, metadata.name, threads, metadata.shared, null_pointers, registers, stack, ptx)
