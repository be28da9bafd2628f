"""The fused kernel as a whole: its entry point, what it reads and writes, and its PTX for each generation of GPU."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from llvmlite import ir

from graformer_deploy.bundle.gpu_kernel import WARP
from graformer_deploy.errors import UnavailableError
from graformer_deploy.kernels.emit import FLOAT
from graformer_deploy.kernels.gpu.lift import trace_lift
from graformer_deploy.kernels.gpu.network import Network
from graformer_deploy.kernels.gpu.steps import Steps
from graformer_deploy.kernels.gpu.warp import Warp, to_ptx
from graformer_deploy.kernels.gpu.weight_pipeline import WeightPipeline
from graformer_deploy.kernels.lift.lanes import Traced, map_leaves
from graformer_deploy.kernels.walk import walk
from graformer_deploy.model.folded import FoldedGraFormer
from graformer_deploy.pose.frontend import Frontend
from graformer_deploy.pose.geometry import MAX_INPUT

ENTRY = "graformer"
MAX_WIDTH = 128


class Generated(NamedTuple):
    ptx: bytes
    constants: bytes
    """The same for every `arch`."""


def generate(model: FoldedGraFormer, blocks: int, frontend: Frontend, arch: int) -> Generated:
    """The kernel for `TURING`, or for `AMPERE` and later. `blocks` is the config's."""
    if model.joints > WARP or model.width > MAX_WIDTH:
        raise UnavailableError(
            f"the fused kernel holds up to {WARP} joints and a width of {MAX_WIDTH}, "
            f"not {model.joints} joints and a width of {model.width}; use TensorRT"
        )
    steps = Steps()
    walk(model, blocks, steps)
    warp = Warp(ir.Module(), ENTRY, arch)
    pipeline = WeightPipeline(warp)
    with warp.if_else(warp.has_pose) as (working, spare):
        with working:
            _one_pose(warp, Network(warp, pipeline, steps), frontend)
            pipeline.finish()
        with spare:
            pipeline.only_copy()
    warp.ret_void()
    return Generated(to_ptx(warp.module, arch), pipeline.constants)


def _one_pose(warp: Warp, network: Network, frontend: Frontend) -> None:
    """`run` and `lift` share the one copy of the network, which is nearly all that the driver has to assemble."""
    arguments, joints = warp.arguments, frontend.skeleton.joints
    lifting = warp.is_given(arguments.table)
    with warp.if_else(lifting) as (from_pixels, from_joints):
        with from_pixels:
            lift = trace_lift(warp, frontend)
            after_pixels = warp.block
        with from_joints:
            given = warp.read_joints(arguments.inputs, joints, 2)
            after_joints = warp.block

    def kept(traced: Traced) -> Traced:
        unused = traced.value.type(None)
        return replace(traced, value=warp.merge({after_pixels: traced.value, after_joints: unused}))

    lift.prepared = map_leaves(kept, lift.prepared)  # a dozen registers wait out the network
    either = [warp.merge({after_pixels: a, after_joints: b}) for a, b in zip(lift.inputs, given, strict=True)]
    inputs = [warp.select(warp.among_first(joints), value, FLOAT(0)) for value in either]
    tame = _tame(warp, inputs)
    x, y, z = (warp.select(tame, value, FLOAT(np.nan)) for value in network.run(*inputs))
    pose = warp.choose(lifting, lambda: lift.finish(x, y, z, arguments.max_misfit).pose, [x, y, z])
    warp.write_joints(arguments.poses, joints, pose)


def _tame(warp: Warp, inputs: list[ir.Value]) -> ir.Value:
    """Whether the pose is normalised. ReLU drops NaN and FP16 overflows, so a wild one could otherwise look sound."""
    sizes = [warp.intrinsic("llvm.fabs.f32", FLOAT, value) for value in inputs]
    x_fits, y_fits = (warp.fcmp_ordered("<=", size, FLOAT(MAX_INPUT)) for size in sizes)
    return warp.in_every_lane(warp.and_(x_fits, y_fits))
