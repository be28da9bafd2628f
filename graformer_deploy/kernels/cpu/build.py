"""A folded model as one file of machine code and constants."""

from llvmlite import ir

from graformer_deploy.bundle.machine_code import MachineCode
from graformer_deploy.kernels.cpu.link import machine_code
from graformer_deploy.kernels.cpu.memory import Memory
from graformer_deploy.kernels.cpu.plan import PrecisionPlan
from graformer_deploy.kernels.cpu.processors import Processor
from graformer_deploy.kernels.cpu.tiles import CpuTiles
from graformer_deploy.kernels.cpu.vectors import VectorEmitter
from graformer_deploy.kernels.emit import INT64, POINTER
from graformer_deploy.kernels.walk import walk


def build_kernel(plan: PrecisionPlan, processor: Processor) -> tuple[bytes, MachineCode]:
    """The file, whose one function is `network(inputs, poses, count, constants, scratch)`, and its description."""
    module, memory = write_module(plan, processor)
    code, entries = machine_code(module, processor)
    layout = MachineCode(processor.instructions, len(code), entries, memory.scratch_bytes, plan.description)
    return code + memory.constants.content, layout


def write_module(plan: PrecisionPlan, processor: Processor) -> tuple[ir.Module, Memory]:
    """The kernel before it is compiled, and the memory that it needs."""
    module, model = ir.Module(), plan.model
    one_pose = VectorEmitter(module, "one_pose", [POINTER] * 4, processor)
    one_pose.function.linkage = "internal"
    one_pose.function.attributes.add("noinline")
    tiles = CpuTiles(one_pose, plan)
    walk(model, 1, tiles)  # every layer is a few calls, so nothing is gained by looping over the blocks
    one_pose.ret_void()

    code = VectorEmitter(module, "network", [POINTER, POINTER, INT64, POINTER, POINTER], processor)
    inputs, poses, count, constants, scratch = code.function.args
    with code.if_then(code.icmp_signed(">", count, INT64(0))), code.loop(count) as n:
        points, pose = code.offset(inputs, n, 8 * model.joints), code.offset(poses, n, 12 * model.joints)
        code.call(one_pose.function, [points, pose, constants, scratch])
    code.ret_void()
    return module, tiles.memory
