"""Choosing what runs the pre- and post-processing on the CPU, and the probes that machine code passes first."""

import logging

import numpy as np

from graformer_deploy.bundle.directory import Bundle
from graformer_deploy.bundle.manifest import Artifact
from graformer_deploy.errors import CheckError, UnavailableError
from graformer_deploy.motion.live_filter import Settings
from graformer_deploy.pose.frontend import Frontend, LiftBatch
from graformer_deploy.pose.geometry import MAX_MISFIT
from graformer_deploy.pose.lift_probes import frontend_errors_mm
from graformer_deploy.runtime.lift_cpu import MachineFrontend
from graformer_deploy.runtime.lift_format2 import Format2Frontend
from graformer_deploy.runtime.machine_code import LoadedCode
from graformer_deploy.system.processor import runnable_instructions

_log = logging.getLogger(__name__)

_FORMAT_2_PROBES = 48


def fastest_frontend(bundle: Bundle) -> MachineFrontend | Format2Frontend | Frontend:
    """The bundle's machine code, if this processor runs it and it passes its probes. Otherwise NumPy."""
    held = {artifact.code.instructions: artifact for artifact in bundle.manifest.lift_artifacts if artifact.code}
    open_code = _open_format_2 if bundle.manifest.format_version == 2 else open_frontend
    try:
        artifact = next((held[name] for name in runnable_instructions() if name in held), None)
        return bundle.frontend if artifact is None else open_code(bundle, artifact)
    except (UnavailableError, CheckError) as error:
        level = logging.WARNING if isinstance(error, CheckError) else logging.INFO
        _log.log(level, "NumPy does the pre- and post-processing, since %s.", error)
        return bundle.frontend


def open_frontend(bundle: Bundle, artifact: Artifact) -> MachineFrontend:
    """Raises UnavailableError if the code cannot run here, and CheckError if any of its outputs fails the probes."""
    assert artifact.code is not None
    manifest = bundle.manifest
    if manifest.lift_probes is None:
        raise CheckError(f"{artifact.file} has no probes")
    code = LoadedCode(bundle.files[artifact.file], artifact.code)
    machine, probes = MachineFrontend(code, manifest.entry_points, manifest.skeleton.joints), bundle.lift_probes
    results = _lift_results(machine, probe_batch(bundle.frontend, manifest.lift_probes.layout, probes), probes)
    results |= _smoothing_results(machine, probes)
    for name, _, tolerance in manifest.lift_probes.columns:
        if tolerance is not None and name in results and not rows_within(results[name], probes[name], tolerance).all():
            raise CheckError(f"{artifact.file} gives wrong {name} on its probes")
    return machine


def probe_batch(frontend: Frontend, layout: str, probes: dict[str, np.ndarray]) -> LiftBatch:
    points, lens = probes["points"].reshape(len(probes["points"]), -1, 3), probes["lens"].copy()
    return LiftBatch(
        points, points[..., 2], frontend.table(layout), lens, probes["left"][:, 0] > 0, frontend.thresholds(None)
    )


def rows_within(got: np.ndarray, expected: np.ndarray, tolerance: float) -> np.ndarray:
    """For each row, whether all its values are near enough. NaN matches only NaN."""
    got, expected = (np.reshape(values, (len(values), -1)).astype(float) for values in (got, expected))
    return np.isclose(got, expected, rtol=0, atol=tolerance, equal_nan=True).all(axis=1)


def _lift_results(machine: MachineFrontend, batch: LiftBatch, probes: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    inputs, memory = machine.prepare(batch)
    poses = machine.finish(probes["outputs"].copy(), memory, MAX_MISFIT)
    return machine.lifts(poses, memory)._asdict() | {
        "inputs": inputs,
        "extent": machine.section(memory, "extent", np.float32, 3),
        "fault": machine.section(memory, "fault", np.uint8),
        "overflowed": machine.section(memory, "overflowed", np.uint8),
        "located": machine.locate(batch, probes["poses"]),
    }


def _smoothing_results(machine: MachineFrontend, probes: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The rows are the frames of one track."""
    poses, roots, track = probes["track_poses"].copy(), probes["track_roots"].copy(), machine.new_track()
    valid = np.zeros(len(poses), bool)
    for row in range(len(poses)):
        settings = Settings(*(probes[name].item(row) for name in Settings._fields))
        frame = slice(row, row + 1)
        machine.smooth(poses[frame], roots[frame], valid[frame], [track], probes["time_s"].item(row), settings)
    return {"smoothed_poses": poses, "smoothed_roots": roots, "smoothed_valid": valid}


def _open_format_2(bundle: Bundle, artifact: Artifact) -> Format2Frontend:
    """It stores no probes for this code, which is compared with NumPy."""
    assert artifact.code is not None
    machine = Format2Frontend(LoadedCode(bundle.files[artifact.file], artifact.code), bundle.frontend)
    drift_mm = frontend_errors_mm(machine.lift, bundle.frontend, bundle.probes[0][:_FORMAT_2_PROBES]).mean()
    if not drift_mm <= artifact.budget_mm:
        raise CheckError(f"{artifact.file} drifts {drift_mm:.3g} mm on the probe poses")
    return machine
