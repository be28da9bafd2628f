"""How far each artifact's joints are from the FP32 network's and, with labels, from the truth."""

from importlib.util import find_spec

import numpy as np
from msgspec import Struct

from graformer_deploy.bundle.directory import Bundle, graph_name
from graformer_deploy.bundle.manifest import Artifact
from graformer_deploy.errors import UnavailableError
from graformer_deploy.export.outputs import Outputs
from graformer_deploy.pose.examples import Examples, make_examples
from graformer_deploy.pose.metrics import aligned_errors_mm, joint_errors_mm
from graformer_deploy.pose.people import People
from graformer_deploy.pose.synthetic.scenes import synthetic_inputs
from graformer_deploy.runtime.backends import BACKENDS
from graformer_deploy.runtime.runner import artifacts_for, runnable_artifacts, start, worth_running

_SYNTHETIC_POSES, _SYNTHETIC_SEED, _WORST_JOINTS = 512, 1, 3


class Result(Struct):
    backend: str
    """`simulated` where nothing here can run the artifact."""
    precision: str
    device: str | None
    artifact: str
    mean_drift_mm: float
    max_drift_mm: float
    budget_mm: float
    passed: bool
    worst_drift_joints: dict[str, float]
    mpjpe_mm: float | None = None
    mpjpe_delta_mm: float | None = None
    p_mpjpe_mm: float | None = None
    p_mpjpe_delta_mm: float | None = None
    worst_joints: dict[str, float] | None = None


class Report(Struct):
    data: str
    synthetic: bool
    poses: int
    unusable_poses: int
    reference: str
    reference_mpjpe_mm: float | None
    reference_p_mpjpe_mm: float | None
    results: list[Result]
    not_run: dict[str, str]

    @property
    def passed(self) -> bool:
        return all(result.passed for result in self.results)


def check(
    bundle: Bundle, data: People | None = None, backend: str | None = None, budget_mm: float | None = None
) -> Report:
    """Every backend that runs here and a simulation of the rest, or only `backend`."""
    manifest = bundle.manifest
    if data is None:
        inputs = synthetic_inputs(bundle.frontend, _SYNTHETIC_POSES, _SYNTHETIC_SEED)
        examples = Examples(People("synthetic poses"), inputs, np.eye(3))
    else:
        examples = make_examples(data, bundle.frontend)
    true = None if examples.poses.positions_m is None else examples.targets(manifest.skeleton)
    outputs, runners, not_run = Outputs(examples.inputs), [], {}
    for name in [backend] if backend else BACKENDS:
        try:
            artifacts = (runnable_artifacts if backend else worth_running)(bundle, name)
            runners += [(artifact, start(bundle, artifact)) for artifact in artifacts]
        except UnavailableError as error:
            if backend:
                raise
            not_run[name] = str(error)
    reference_name, reference = _reference(bundle, examples.inputs)
    base = (
        None if true is None else (joint_errors_mm(reference, true).mean(), aligned_errors_mm(reference, true).mean())
    )

    def worst(errors_mm: np.ndarray) -> dict[str, float]:
        means = errors_mm.mean(axis=0)
        return {
            manifest.skeleton.joint_names[joint]: float(means[joint]) for joint in np.argsort(-means)[:_WORST_JOINTS]
        }

    def judge(artifact: Artifact, poses: np.ndarray, device: str | None) -> Result:
        drift = joint_errors_mm(poses, reference)
        limit = artifact.probe_limit_mm if data is None else artifact.budget_mm
        limit = budget_mm if budget_mm is not None else limit
        name, mean = str(artifact.backend) if device else "simulated", float(drift.mean())
        result = Result(
            name,
            artifact.precision,
            device,
            artifact.file,
            mean,
            float(drift.max()),
            limit,
            mean <= limit,
            worst(drift),
        )
        if true is not None and base is not None and np.isfinite(mean):
            errors, aligned = joint_errors_mm(poses, true), aligned_errors_mm(poses, true)
            result.mpjpe_mm, result.mpjpe_delta_mm = float(errors.mean()), float(errors.mean() - base[0])
            result.p_mpjpe_mm, result.p_mpjpe_delta_mm = float(aligned.mean()), float(aligned.mean() - base[1])
            result.worst_joints = worst(errors)
        return result

    results = [judge(artifact, runner.run(examples.inputs), runner.device) for artifact, runner in runners]
    if find_spec("onnx"):
        stand_ins = [artifact for name in not_run for artifact in artifacts_for(bundle, name)]
        results += [judge(a, outputs.simulated(bundle, a), None) for a in stand_ins if a.precision != "fp32"]
    return Report(
        examples.poses.name,
        data is None,
        len(examples.inputs),
        len(data) - len(examples.inputs) if data else 0,
        reference_name,
        base and float(base[0]),
        base and float(base[1]),
        results,
        not_run,
    )


def _reference(bundle: Bundle, inputs: np.ndarray) -> tuple[str, np.ndarray]:
    if not find_spec("torch"):
        from graformer_deploy.runtime.onnxruntime import OnnxRunner

        return "the FP32 ONNX graph", OnnxRunner(bundle.files[graph_name("fp32")]).run(inputs)
    from graformer_deploy.model.checkpoint import network_in

    return "the unfolded FP32 network", network_in(bundle).run(inputs)
