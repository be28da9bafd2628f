"""All of `lift` as one torch module, which is traced into the ONNX and TorchScript lift graphs."""

import json
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from graformer_deploy import __version__
from graformer_deploy.bundle.directory import Bundle, graph_name
from graformer_deploy.bundle.manifest import Artifact
from graformer_deploy.errors import InputError
from graformer_deploy.pose import geometry
from graformer_deploy.pose.frontend import Frontend
from graformer_deploy.pose.lens import Lens
from graformer_deploy.pose.lift_probes import graph_inputs, lift_errors_mm, lift_probes
from graformer_deploy.pose.operations import ArrayOperations
from graformer_deploy.runtime.onnxruntime import OnnxRunner

OUTPUTS = ["poses", "valid"]
_CAMERA_NUMBERS = 9


def graph_layout(frontend: Frontend, asked: str | None) -> str:
    """The layout that was asked for, or the default. One that holds both hands must be named with its side."""
    if asked is None:
        return frontend.default_layout
    if asked not in frontend.layouts:
        names = ", ".join(frontend.layouts)
        raise InputError(f"layout {asked!r} cannot feed a {frontend.skeleton.name} model; expected one of: {names}")
    return asked


class LiftGraph(nn.Module):
    """`points` (B, K, 3), `camera` (B, 9) and for hands `left` (B), to `poses` (B, J, 3) and `valid` (B)."""

    def __init__(self, frontend: Frontend, layout: str, network: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.frontend, self.layout, self.network = frontend, layout, network
        self.constants = nn.Module()
        """Buffers, which move with the module. What a trace finds elsewhere stays on the CPU."""

    def forward(self, points: Tensor, camera: Tensor, left: Tensor | None = None) -> tuple[Tensor, Tensor]:
        frontend, table, xp = self.frontend, self.frontend.table(self.layout), _GraphOperations(self.constants)
        # With a copy of these numbers for each point, TensorRT needs fewer kernels. fx is also read for each person.
        for_each_point = (xp.take(camera, [column] * len(table.points)) for column in range(1, _CAMERA_NUMBERS))
        lens = Lens(camera[:, :1], *for_each_point)
        x, y, score = xp.take(points, table.points.tolist()).unbind(dim=2)
        score = xp.where(score == score, score, 0.0)  # in OpenVINO, NaN would pass every threshold
        prepared = geometry.prepare(
            geometry.Keypoints(x, y, score),
            table.weights,
            lens,
            lens.fx < lens.fx if left is None else left[:, None],
            frontend.thresholds(None),
            frontend.skeleton,
            frontend.normalisation,
            frontend.prior,
            xp,
        )
        output = self.network(torch.stack([prepared.input_x, prepared.input_y], dim=2))
        finished = geometry.finish(prepared, output.unbind(dim=2), geometry.MAX_MISFIT, xp)
        return torch.stack(finished.pose, dim=2), finished.valid[:, 0]

    def example(self, inputs: np.ndarray) -> dict[str, Tensor]:
        """Arguments to trace with, made from network inputs. The module is run on them, to make its constants."""
        batch = lift_probes(self.frontend, inputs[:3], self.layout)
        arguments = {name: torch.tensor(array) for name, array in graph_inputs(batch, self.frontend).items()}
        self(**arguments)
        return arguments

    def metadata(self) -> dict[str, str]:
        """For someone who has the file and not the manual."""
        skeleton, points = self.frontend.skeleton, self.frontend.table(self.layout).count
        return {
            "description": (
                "GraFormer from a detector's pixels to 3D poses. Keep its float32 steps in float32: "
                "in OpenVINO, set INFERENCE_PRECISION_HINT to f32."
            ),
            "points": f"float32 (batch, {points}, 3): x and y in pixels, and a score from 0 to 1",
            "camera": "float32 (batch, 9): fx, fy, cx, cy, k1, k2, p1, p2, k3 as OpenCV has them, or zeros if unknown",
            **({"left": "bool (batch): whether it is a left hand"} if skeleton.is_hand else {}),
            "poses": f"float32 (batch, {skeleton.joints}, 3): metres from joint 0, x right, y down, z away",
            "valid": "bool (batch): where it is false the person could not be lifted, and the pose is NaN",
            "layout": self.layout,
            "joint_names": json.dumps(skeleton.joint_names),
            "gfdeploy": __version__,
        }


def graph_errors_mm(
    bundle: Bundle,
    artifact: Artifact,
    run: Callable[[dict[str, np.ndarray]], Sequence[np.ndarray]],
    most_people: int | None = None,
) -> np.ndarray:
    """How far a lift graph's poses are from those of `lift` on the FP32 network. `run` gives its two outputs."""
    frontend, (inputs, _) = bundle.frontend, bundle.probes
    batch = lift_probes(frontend, inputs[:most_people], graph_layout(frontend, artifact.layout))
    expected = frontend.lift(batch, OnnxRunner(bundle.files[graph_name("fp32")], threads=1).run)
    poses, valid = run(graph_inputs(batch, frontend))
    return lift_errors_mm(poses, valid, expected)


class _GraphOperations(ArrayOperations):
    """torch's operations, in the forms that stay right when traced and moved to another device or runtime."""

    def __init__(self, constants: nn.Module) -> None:
        self._library, self._constants, self._used = torch, constants, 0

    def constant(self, values: np.ndarray) -> Tensor:
        """The geometry asks for the same constants in the same order on every call."""
        name = f"constant_{self._used}"
        self._used += 1
        if not hasattr(self._constants, name):
            self._constants.register_buffer(name, torch.tensor(values))
        return getattr(self._constants, name)

    def number(self, mask: Tensor) -> Tensor:
        return mask.float()

    def per_joint(self, values: Sequence[float]) -> Tensor:
        return self.constant(np.array(values, np.float32))

    def take(self, x: Tensor, joints: Sequence[int]) -> Tensor:
        return x.index_select(1, self.constant(np.array(joints, np.int64)))

    def mix(self, x: Tensor, weights: np.ndarray) -> Tensor:
        """Each joint has few points, so they are gathered in turn, which TensorRT fuses with what is around it.

        A matmul would be a launch of its own, and GPUs round one to TF32 unless told not to.
        """
        most_points = np.count_nonzero(weights, axis=0).max()
        points = np.argsort(weights == 0, axis=0, kind="stable")[:most_points]  # for each joint, its own come first
        point_weights = np.take_along_axis(weights, points, axis=0)
        terms = [
            self.take(x, each) * self.per_joint(weight) for each, weight in zip(points, point_weights, strict=True)
        ]
        return sum(terms[1:], start=terms[0])

    def concentration(self, weights: np.ndarray) -> Tensor:
        return self.per_joint(super().concentration(weights))

    def only_if(self, needed: Tensor, change: Callable[..., tuple], values: tuple) -> tuple:
        return change(*values)
