"""Where the CPU kernel's time goes, as Markdown. The first model is profiled with 256-bit instructions too.

python benchmarks/cpu_profile.py [MODEL...]
"""

import sys
from collections.abc import Callable
from functools import partial

import numpy as np
from llvmlite import ir
from page import least_seconds, print_table

from graformer_deploy.bundle.machine_code import MachineCode
from graformer_deploy.kernels.cpu.arithmetic import Arithmetic, Float32, Int8, fastest_narrow
from graformer_deploy.kernels.cpu.build import write_module
from graformer_deploy.kernels.cpu.link import machine_code
from graformer_deploy.kernels.cpu.plan import PrecisionPlan
from graformer_deploy.kernels.cpu.processors import PROCESSORS, Processor
from graformer_deploy.kernels.cpu.vectors import Matrix, VectorEmitter
from graformer_deploy.kernels.emit import POINTER
from graformer_deploy.model.fold import fold
from graformer_deploy.model.folded import FoldedGraFormer
from graformer_deploy.model.load import load_model
from graformer_deploy.runtime.fused_cpu import FusedCpuRunner
from graformer_deploy.runtime.machine_code import LoadedCode, address_of
from graformer_deploy.system.builtin import BUILTIN_MODELS
from graformer_deploy.system.processor import INSTRUCTION_NAMES

STEPS, ACCUMULATORS, POSES = 10_000, 12, 16


def fastest(processor: Processor, precision: str) -> Arithmetic:
    if precision == "fp32":
        return Float32()
    return Int8() if precision == "int8" and processor.dot_products else fastest_narrow(processor)


def plan_for(model: FoldedGraFormer, processor: Processor, precision: str) -> PrecisionPlan:
    """Every GEMM in that precision's fastest arithmetic, with no calibration."""
    arithmetic = fastest(processor, precision)
    if not isinstance(arithmetic, Int8):
        return PrecisionPlan(model, arithmetic)
    scales = {name: arithmetic.weight_scales(gemm.weight.numpy()) for name, gemm in model.gemms().items()}
    return PrecisionPlan(model, fastest_narrow(processor), scales)


def peak_loop(processor: Processor, arithmetic: Arithmetic) -> tuple[Callable[[], None], int]:
    """A loop of nothing but the GEMMs' own instruction, on registers, and how many multiplications it does."""
    module = ir.Module()
    code = VectorEmitter(module, "spin", [POINTER], processor)
    kind = ir.VectorType(arithmetic.lane, arithmetic.lanes(processor))
    memory = Matrix(code.function.args[0], ACCUMULATORS, 1, row_bytes=64)
    initial = [code.read(memory, row, 0, kind) for row in range(ACCUMULATORS)]
    totals = code.accumulate(STEPS, initial, lambda _, sums: [arithmetic.step(code, x, x, initial[0]) for x in sums])
    for row, total in enumerate(totals):
        code.write(total, memory, row, 0)
    code.ret_void()
    content, entries = machine_code(module, processor)
    loaded = LoadedCode(content, MachineCode(processor.instructions, len(content), entries))
    zeros = np.zeros(64 * ACCUMULATORS, np.uint8)
    multiplications = STEPS * ACCUMULATORS * kind.count * arithmetic.group
    return lambda: loaded.function("spin", arguments=1)(address_of(zeros)), multiplications


def kernel_without(routines: tuple[str, ...], plan: PrecisionPlan, processor: Processor) -> FusedCpuRunner:
    """The kernel with these routines emptied. Its poses are wrong, and the time that it saves is theirs."""
    module, memory = write_module(plan, processor)
    for function in module.functions:
        if function.name.startswith(routines):
            function.blocks.clear()
            ir.IRBuilder(function.append_basic_block()).ret_void()
    code, entries = machine_code(module, processor)
    layout = MachineCode(processor.instructions, len(code), entries, memory.scratch_bytes)
    return FusedCpuRunner(code + memory.constants.content, layout, threads=1)


def profile(name: str, instructions: str, precision: str) -> list[str]:
    model, processor = fold(load_model(name).network), PROCESSORS[instructions]
    plan, arithmetic = plan_for(model, processor, precision), fastest(processor, precision)
    inputs = np.random.default_rng(0).normal(0, 0.5, (POSES, model.joints, 2)).astype(np.float32)
    kernels = [
        kernel_without(names, plan, processor) for names in [(), ("apply_weights",), ("apply_weights", "multiply")]
    ]
    spin, spin_multiplications = peak_loop(processor, arithmetic)
    calls = [*(partial(kernel.run, inputs) for kernel in kernels), spin]
    *kernels_us, spin_us = 1e6 * np.array(least_seconds(calls, seconds_each=0.2))

    whole_us, without_weights_us, elementwise_us = np.divide(kernels_us, POSES)
    narrow_weights = [each.weight for gemm, each in model.gemms().items() if plan.arithmetic_of(gemm) != Float32()]
    floor_us = model.joints * sum(weight.numel() for weight in narrow_weights) * spin_us / spin_multiplications
    figures = whole_us, whole_us - without_weights_us, floor_us, without_weights_us - elementwise_us, elementwise_us
    return [f"`{name}`", f"{INSTRUCTION_NAMES[instructions]}: {arithmetic.name}", *(f"{us:.1f}" for us in figures)]


def main(names: list[str]) -> None:
    cases = [(name, "avx512", precision) for name in names for precision in ("fp16", "int8")]
    cases[2:2] = [(names[0], "avxvnni", "fp16"), (names[0], "avxvnni", "int8"), (names[0], "avx2", "fp16")]
    header = ["Model", "Runs as", "µs a pose", "GEMMs with weights", "Their floor", "FP32 GEMMs", "Elementwise"]
    print_table(header, (profile(*case) for case in cases))


if __name__ == "__main__":
    main(sys.argv[1:] or list(BUILTIN_MODELS))
