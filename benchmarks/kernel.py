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
    """The instructions that one warp executes in `run`: to the loop over the blocks, round it, and on to the exit.

    `run` takes the shortest way, past `lift`'s code.
    """
    instructions: list[str] = []
    labels: dict[str, int] = {}
    for label, instruction in re.findall(r"^(\.L\w+):|^\s+/\*\w+\*/\s+(.*?)\s*;", listing, re.MULTILINE):
        if label:
            labels[label] = len(instructions)
        else:
            instructions.append(instruction)

    def following(n: int) -> list[int]:
        branch = re.search(r"\b(?:BRA|CALL\.REL\.NOINC|EXIT)\b(.*?)(?:`\((\.L\w+)\))?$", instructions[n])
        if not branch:
            return [n + 1]
        target = labels[branch[2]] if branch[2] else len(instructions)
        if not instructions[n].startswith("@") and not branch[1].strip():
            return [target]
        return [n + 1, target]

    def distance(start: int, end: int) -> int:
        seen, reached, steps = set[int](), {start}, 0
        while reached:
            reached = {after for n in reached - {len(instructions)} for after in following(n)} - seen
            seen |= reached
            steps += 1
            if end in reached:
                return steps
        raise ValueError(f"no way leads from instruction {start} to {end}")

    mmas = [n for n, instruction in enumerate(instructions) if "HMMA" in instruction]
    in_loop = mmas[len(mmas) // 2]  # the two ends are far smaller than a block
    further_blocks = (blocks - 1) * distance(in_loop, in_loop) if blocks > 1 else 0
    return distance(0, in_loop) + further_blocks + distance(in_loop, len(instructions))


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
