"""What NVIDIA's assembler makes of the fused GPU kernel. It needs no GPU, and says nothing about time.

pip install nvidia-cuda-nvcc nvidia-cuda-nvdisasm
python benchmarks/kernel.py [MODEL ...]
"""

import re
import subprocess
import sys
import tempfile
from importlib.metadata import files, version
from pathlib import Path
from typing import NamedTuple

from graformer_deploy.kernels.gpu.kernel import generate
from graformer_deploy.kernels.gpu.warp import AMPERE, TURING
from graformer_deploy.model.fold import fold
from graformer_deploy.model.load import load_model
from graformer_deploy.pose.frontend import Frontend
from graformer_deploy.system.builtin import BUILTIN_MODELS

ARCHS = (75, 87, 90, 110, 120)


class Assembled(NamedTuple):
    registers: int
    spilled_bytes: int
    shared_bytes: int
    cubin: bytes


def assemble(ptx: bytes, arch: int) -> Assembled:
    with tempfile.TemporaryDirectory() as directory:
        source, cubin = Path(directory, "kernel.ptx"), Path(directory, "kernel.cubin")
        source.write_bytes(ptx)
        report = _run("nvcc", "ptxas", "--verbose", "--warning-as-error", f"-arch=sm_{arch}", source, "-o", cubin)
        code = cubin.read_bytes()

    def largest(unit: str) -> int:
        return max(map(int, re.findall(rf"(\d+) {unit}", report)), default=0)

    return Assembled(largest("registers"), largest("bytes stack frame"), largest("bytes smem"), code)


def disassemble(cubin: bytes) -> str:
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory, "kernel.cubin")
        file.write_bytes(cubin)
        return _run("nvdisasm", "nvdisasm", "--print-code", file)


def _run(package: str, tool: str, *arguments: object) -> str:
    (program,) = (file.locate() for file in files(f"nvidia-cuda-{package}") or () if file.stem == tool)
    done = subprocess.run([str(program), *map(str, arguments)], capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{tool} failed: {done.stderr}")
    return done.stdout + done.stderr


def instructions_a_pose(listing: str, blocks: int) -> int:
    """Every instruction in the listing, with those in the loop over the model's blocks counted once for each block.

    No warp executes more: this includes both `run`'s and `lift`'s ends, and the code of warps that have no pose.
    """
    instructions: list[str] = []
    labels: dict[str, int] = {}
    for label, instruction in re.findall(r"^(\.L\w+):|^\s+/\*\w+\*/\s+(.*?)\s*;", listing, re.MULTILINE):
        if label:
            labels[label] = len(instructions)
        else:
            instructions.append(instruction)
    loop_length = 0
    for n, instruction in enumerate(instructions):
        if branch := re.search(r"\bBRA\b.*`\((\.L\w+)\)", instruction):
            body = instructions[labels[branch[1]] : n + 1]
            if any("HMMA" in line for line in body):
                loop_length = max(loop_length, len(body))
    if blocks > 1 and not loop_length:
        raise ValueError("the listing has no loop over the blocks")
    return len(instructions) + (blocks - 1) * loop_length


def main() -> None:
    print(f"ptxas {version('nvidia-cuda-nvcc')}\n")
    print("| Model | GPU | Warp instructions a pose | Registers | Spilled bytes | Shared KiB |")
    print("|---|---|---|---|---|---|")
    for name in sys.argv[1:] or BUILTIN_MODELS:
        checkpoint = load_model(name)
        network = checkpoint.network
        frontend, blocks = Frontend.of(network.skeleton, checkpoint.normalisation), network.config.blocks
        turing, later = (generate(fold(network), blocks, frontend, arch).ptx for arch in (TURING, AMPERE))
        for arch in ARCHS:
            registers, spilled_bytes, shared_bytes, cubin = assemble(turing if arch < AMPERE else later, arch)
            figures = f"{instructions_a_pose(disassemble(cubin), blocks):,} | {registers} | {spilled_bytes}"
            print(f"| `{name}` | sm_{arch} | {figures} | {shared_bytes // 1024} |", flush=True)


if __name__ == "__main__":
    main()
