"""The stored probes of the CPU's pre-processing, post-processing and smoothing: inputs, and all that NumPy gives."""

from dataclasses import replace

import numpy as np

from graformer_deploy.bundle.directory import npy_bytes
from graformer_deploy.bundle.entry_points import Column, LiftProbes
from graformer_deploy.motion import live_filter
from graformer_deploy.pose.frontend import Frontend
from graformer_deploy.pose.geometry import MAX_MISFIT
from graformer_deploy.pose.lift_probes import CLOSE_CALL, flat_network, lift_probes, widest_layout
from graformer_deploy.pose.operations import ArrayOperations
from graformer_deploy.pose.skeleton import Skeleton
from graformer_deploy.runtime.frontends import probe_batch, rows_within

_FILE = "probe_lift.npy"
_PEOPLE = 48
_TOLERANCES = {
    "inputs": 1e-3,
    "extent": 0.05,  # pixels
    "fault": 0.0,
    "poses": 2e-4,  # metres
    "roots": 5e-3,
    "misfit": 2e-3,
    "seen": 0.0,
    "valid": 0.0,
    "overflowed": 0.0,
    "located": 5e-3,
    "smoothed_poses": 5e-4,
    "smoothed_roots": 5e-3,
    "smoothed_valid": 0.0,
}
_ROUNDING_SHARE = 0.1  # of a tolerance: a person whom float32 moves further could fail on some other processor

_Columns = dict[str, np.ndarray]


def stored_probes(frontend: Frontend, inputs: np.ndarray) -> tuple[LiftProbes, bytes]:
    """The description and its file, from network inputs (B, J, 2)."""
    layout = widest_layout(frontend)
    columns = _people(frontend, layout, inputs[:_PEOPLE])
    rows = len(columns["points"])
    columns |= _track(frontend.skeleton, columns["outputs"][0], rows)
    flat = {name: values.reshape(rows, -1) for name, values in columns.items()}
    listed = [Column(name, values.shape[1], _TOLERANCES.get(name)) for name, values in flat.items()]
    return LiftProbes(_FILE, layout, rows, listed), npy_bytes(np.hstack(list(flat.values())))


def _people(frontend: Frontend, layout: str, inputs: np.ndarray) -> _Columns:
    batch = lift_probes(frontend, inputs, layout)
    assert batch.scores is not None
    batch.scores[7::24] *= 100
    batch.pixels[23::24] /= 2000  # fractions of the image
    given = {"points": np.dstack([batch.pixels, batch.scores]), "lens": batch.lens, "left": batch.left[:, None]}
    given["outputs"] = flat_network(_network_inputs(frontend, layout, given))
    expected, rounded = (_lifted(replace(frontend, dtype=dtype), layout, given) for dtype in (np.float64, np.float32))

    is_steady = ~(np.abs(expected["misfit"] - MAX_MISFIT) < CLOSE_CALL)
    for name, values in expected.items():
        is_steady &= rows_within(rounded[name], values, _ROUNDING_SHARE * _TOLERANCES[name])
    return {name: values[is_steady] for name, values in (given | expected).items()}


def _network_inputs(frontend: Frontend, layout: str, given: _Columns) -> np.ndarray:
    prepared = frontend.prepare(probe_batch(frontend, layout, given))
    return np.dstack([prepared.input_x, prepared.input_y])


def _lifted(frontend: Frontend, layout: str, given: _Columns) -> _Columns:
    batch = probe_batch(frontend, layout, given)
    lifts, (extent, fault) = frontend.lift(batch, lambda _: given["outputs"]), frontend.survey(batch)
    return lifts._asdict() | {
        "inputs": _network_inputs(frontend, layout, given),
        "extent": extent,
        "fault": fault,
        "overflowed": np.zeros_like(fault),
        "located": frontend.locate(batch, lifts.poses),
    }


def _track(skeleton: Skeleton, pose: np.ndarray, frames: int) -> _Columns:
    """One swaying person, with jitter, a spike, swapped sides, gaps and a clock that jumps back."""
    rng, frame = np.random.default_rng(0), np.arange(frames)
    time_s = 100 + 0.034 * frame + 3 * (frame >= 24) - 50 * (frame >= 30)
    sway = np.sin(3 * time_s)[:, None, None] * rng.normal(0, 0.05, pose.shape)
    poses = pose + sway + rng.normal(0, 0.005, sway.shape)
    roots = [0.5, 0.2, 4] + 0.03 * frame[:, None] + rng.normal(0, 0.02, (frames, 3))
    poses[frame == 6, -1] += 0.5
    poses[frame == 10] = poses[frame == 10][:, skeleton.mirror]
    poses[(frame >= 13) & (frame < 22)] = roots[frame == 4] = np.nan
    given = {
        "track_poses": poses,
        "track_roots": roots,
        "time_s": time_s,
        "min_cutoff_hz": 1 + 0.02 * frame,
        "beta": 8 - 0.1 * frame,
        "height_m": np.where((frame % 2 == 1) & skeleton.extends_body, 1.7, np.nan),
    }
    return given | _smoothed(skeleton, {name: values.astype(np.float32) for name, values in given.items()})


def _smoothed(skeleton: Skeleton, given: _Columns) -> _Columns:
    state, xp = live_filter.new_state(1, skeleton.joints), ArrayOperations(np, given["time_s"])
    steps_s, poses, roots = np.diff(given["time_s"], prepend=np.float32(0)), [], []
    for frame, step_s in enumerate(steps_s.reshape(-1, 1, 1)):
        settings = live_filter.Settings(*(given[name][frame].reshape(1, 1) for name in live_filter.Settings._fields))
        pose, root = tuple(given["track_poses"][frame].T[:, None]), tuple(given["track_roots"][frame].reshape(3, 1, 1))
        with np.errstate(all="ignore"):
            state, pose, root = live_filter.step(state, pose, root, step_s, settings, skeleton, xp)
        poses.append(np.vstack(pose).T)
        roots.append(np.ravel(root))
    valid = np.array([np.isfinite(pose).all() for pose in poses])
    return {"smoothed_poses": np.array(poses), "smoothed_roots": np.array(roots), "smoothed_valid": valid}
