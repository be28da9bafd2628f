"""The inner loops of the CPU kernel's GEMMs, read from the shipped code: their spills, and what llvm-mca
makes of them. This is a model of each core's pipelines, not a measurement. It needs llvm-mca 17 or later.

python benchmarks/cpu_loops.py [MODEL]
"""

import re
import subprocess
import sys
from collections.abc import Iterator

from cpu_profile import plan_for

from graformer_deploy.kernels.cpu.build import write_module
from graformer_deploy.kernels.cpu.plan import PrecisionPlan
from graformer_deploy.kernels.cpu.processors import PROCESSORS, Processor
from graformer_deploy.kernels.emit import optimise, target_machine
from graformer_deploy.model.fold import fold
from graformer_deploy.model.load import load_model

CORES = {
    "avx512": "icelake-server",
    "avxvnni": "alderlake",
    "avx2": "haswell",
    "sse2": "silvermont",
    "neon": "neoverse-n1",  # a Cortex-A76 for servers
    "armv8": "cortex-a72",
}
MULTIPLICATION = re.compile(r"\s(vfmadd\w+|vpdp\w+|v?pmaddwd|mulps|fmla|fmul|sdot|smlal2?)\s")
SPILL = re.compile(r"(16|32|64)-byte (Folded )?(Spill|Reload)")
LOOP = re.compile(r"^(\.LBB\w+):.*\n((?:(?!\.LBB).*\n)*?)\s+(?:j\w+|b\.\w+|cbnz\s+\w+,)\s+\1\n", re.MULTILINE)


def inner_loops(plan: PrecisionPlan, processor: Processor) -> Iterator[str]:
    machine = target_machine(processor.triple, processor.baseline, processor.features)
    machine.set_asm_verbosity(True)  # which marks the spills
    assembly = machine.emit_assembly(optimise(write_module(plan, processor)[0], machine))
    for function in re.findall(r"^apply_weights.*?^\.Lfunc_end", assembly, re.MULTILINE | re.DOTALL):
        yield from (body for _, body in LOOP.findall(function))


def cycles(loop: str, processor: Processor) -> float:
    core = CORES[processor.instructions]
    command = ["llvm-mca", f"-mtriple={processor.triple}", f"-mcpu={core}", "-iterations=100"]
    report = subprocess.run(command, input=loop, capture_output=True, text=True, check=True).stdout
    return int(re.findall(r"Total Cycles:\s+(\d+)", report)[0]) / 100


def main(name: str = "body") -> None:
    model = fold(load_model(name).network)
    for processor in PROCESSORS.values():
        for precision in ("fp32", "fp16", "int8") if processor.dot_products else ("fp32", "fp16"):
            plan = plan_for(model, processor, precision)
            loops = list(inner_loops(plan, processor))
            spills = sum(len(SPILL.findall(loop)) for loop in loops)
            widest = max(loops, key=lambda loop: (len(MULTIPLICATION.findall(loop)), len(loop)))
            products, instructions = len(MULTIPLICATION.findall(widest)), len(re.findall(r"^\t[a-z{]", widest, re.M))
            print(
                f"{processor.instructions}, {plan.description}: {spills} spills in {len(loops)} loops. The widest has "
                f"{products} multiplications in {instructions} instructions: "
                f"{products / cycles(widest, processor):.2f} a cycle on {CORES[processor.instructions]}"
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
