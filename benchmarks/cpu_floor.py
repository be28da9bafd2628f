"""For cpu.py: the processor's peak rate, and the share of the kernel's time that its weight products take."""

import timeit

import numpy as np
from llvmlite import ir

from graformer_deploy.bundle.machine_code import MachineCode
from graformer_deploy.kernels.cpu.arithmetic import Arithmetic, Float32, Int8, fastest_narrow
from graformer_deploy.kernels.cpu.build import write_module
from graformer_deploy.kernels.cpu.link import machine_code
from graformer_deploy.kernels.cpu.plan import PrecisionPlan
from graformer_deploy.kernels.cpu.processors import PROCESSORS, Processor
from graformer_deploy.kernels.cpu.vectors import Matrix, VectorEmitter
from graformer_deploy.kernels.emit import POINTER
from graformer_deploy.model.folded import FoldedGraFormer
from graformer_deploy.runtime.fused_cpu import FusedCpuRunner
from graformer_deploy.runtime.machine_code import LoadedCode, address_of

STEPS, SUMS = 100_000, 12


def fastest(processor: Processor, precision: str) -> Arithmetic:
    if precision == "fp32":
        return Float32()
    return Int8() if precision == "int8" and processor.dot_products else fastest_narrow(processor)


def plan_for(model: FoldedGraFormer, processor: Processor, precision: str) -> PrecisionPlan:
    """Every product in that precision's fastest arithmetic, with no calibration."""
    arithmetic = fastest(processor, precision)
    if not isinstance(arithmetic, Int8):
        return PrecisionPlan(model, arithmetic)
    scales = {name: arithmetic.weight_scales(product.weight.numpy()) for name, product in model.products().items()}
    return PrecisionPlan(model, fastest_narrow(processor), scales)


def peak_multiplications_per_s(instructions: str, precision: str) -> float:
    """Of a loop that holds nothing but the products' own instruction, on registers."""
    processor, module = PROCESSORS[instructions], ir.Module()
    arithmetic, code = fastest(processor, precision), VectorEmitter(module, "spin", [POINTER], processor)
    kind = ir.VectorType(arithmetic.lane, arithmetic.lanes(processor))
    memory = Matrix(code.function.args[0], SUMS, 1, row_bytes=64)
    initial = [code.read(memory, row, 0, kind) for row in range(SUMS)]
    totals = code.accumulate(STEPS, initial, lambda _, sums: [arithmetic.step(code, x, x, initial[0]) for x in sums])
    for row, total in enumerate(totals):
        code.write(total, memory, row, 0)
    code.ret_void()
    content, entries = machine_code(module, processor)
    loaded, zeros = LoadedCode(content, MachineCode(instructions, len(content), entries)), np.zeros(64 * SUMS, np.uint8)
    spin = loaded.function("spin", arguments=1)
    seconds = min(timeit.repeat(lambda: spin(address_of(zeros)), number=1, repeat=100))
    return STEPS * SUMS * kind.count * arithmetic.group / seconds


def product_share(model: FoldedGraFormer, instructions: str, precision: str, inputs: np.ndarray) -> float:
    """From the time of the kernel, and of the same kernel with its weight products emptied."""
    processor, seconds = PROCESSORS[instructions], []
    for emptied in (False, True):
        module, memory = write_module(plan_for(model, processor, precision), processor)
        for function in module.functions:
            if emptied and function.name.startswith("apply_weights"):
                function.blocks.clear()
                ir.IRBuilder(function.append_basic_block()).ret_void()
        code, entries = machine_code(module, processor)
        layout = MachineCode(instructions, len(code), entries, memory.scratch_bytes)
        runner = FusedCpuRunner(code + memory.constants.content, layout, threads=1)
        seconds.append(min(timeit.repeat(lambda runner=runner: runner.run(inputs), number=1, repeat=200)))
    return 1 - seconds[1] / seconds[0]
