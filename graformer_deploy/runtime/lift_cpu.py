"""The steps of `lift` around the network, as the machine code that `kernels.lift.cpu` generates."""

import logging
import struct
from itertools import accumulate

import numpy as np

from graformer_deploy.bundle.directory import Bundle
from graformer_deploy.bundle.manifest import Artifact
from graformer_deploy.errors import CheckError, UnavailableError
from graformer_deploy.pose.frontend import OVERFLOW, Batch, Frontend, Lifts, Network
from graformer_deploy.pose.lift_probes import frontend_errors_mm
from graformer_deploy.runtime.machine_code import LoadedCode, address_of
from graformer_deploy.system.processor import runnable_instructions

_log = logging.getLogger(__name__)

CALL_FIELDS = {
    "count": "q",
    "pixels": "P",
    "pixels_itemsize": "q",  # 4 or 8
    "scores": "P",
    "scores_itemsize": "q",  # 4, 8, or 0 if there are none
    "points": "P",  # this and the next two are the LayoutTable
    "weights": "P",
    "point_count": "q",
    "lens": "P",
    "lens_stride": "q",  # in bytes, and 0 if everybody has the same
    "left": "P",
    "left_stride": "q",
    "min_score": "d",
    "max_misfit": "d",
    "workspace": "P",
}
"""The record that both functions are given, with each field's letter for `struct`. All are 8 bytes long."""

_PROBES = 48
_CALL = struct.Struct("".join(CALL_FIELDS.values()))
_READABLE = (np.dtype(np.float32), np.dtype(np.float64))


class Workspace:
    """One block of memory, since each array that is made and addressed costs a microsecond.

    It has sections with a row for each person. A section starts at the number of people times its entry in `starts`.
    """

    def __init__(self, joints: int) -> None:
        self.row_bytes = {
            "inputs": 8 * joints,
            "state": 4 * (6 * joints + 7),  # a `Prepared`
            "roots": 12,
            "misfit": 4,
            "seen": joints,
            "valid": 1,
            "overflowed": 1,  # only the first row is used, for anybody
        }
        *starts, self.bytes_each = accumulate(self.row_bytes.values(), initial=0)
        self.starts = dict(zip(self.row_bytes, starts, strict=True))


class MachineFrontend:
    """`Frontend.lift`, in a few microseconds a call."""

    def __init__(self, bundle: Bundle, artifact: Artifact) -> None:
        assert artifact.code is not None
        self._code = LoadedCode(bundle.files[artifact.file], artifact.code)
        self._prepare, self._finish = self._code.function("prepare", 1), self._code.function("finish", 2)
        self._joints = bundle.manifest.skeleton.joints
        self._workspace = Workspace(self._joints)

    def lift(self, batch: Batch, network: Network, max_misfit: float) -> Lifts:
        poses, memory = self._run(batch, network, max_misfit)
        count, starts = len(poses), self._workspace.starts

        def section(name: str, dtype: type, *shape: int) -> np.ndarray:
            return np.ndarray((count, *shape), dtype, memory, count * starts[name]).copy()

        roots, misfit = section("roots", np.float32, 3), section("misfit", np.float32)
        return Lifts(poses, roots, section("valid", bool), section("seen", bool, self._joints), misfit)

    def poses(self, batch: Batch, network: Network, max_misfit: float) -> np.ndarray:
        return self._run(batch, network, max_misfit)[0]

    def _run(self, batch: Batch, network: Network, max_misfit: float) -> tuple[np.ndarray, bytearray]:
        pixels, scores, table, lens, left, thresholds = batch
        count = len(pixels)
        pixels, scores = _readable(pixels), None if scores is None else _readable(scores)
        memory = bytearray(count * self._workspace.bytes_each)
        inputs = np.ndarray((count, self._joints, 2), np.float32, memory)
        call = _CALL.pack(
            count,
            address_of(pixels),
            pixels.itemsize,
            0 if scores is None else address_of(scores),
            0 if scores is None else scores.itemsize,
            address_of(table.points),
            address_of(table.weights),
            table.count,
            address_of(lens),
            0 if len(lens) == 1 else lens.strides[0],
            address_of(left),
            0 if len(left) == 1 else left.strides[0],
            thresholds.min_score,
            max_misfit,
            address_of(inputs),
        )
        self._prepare(call)
        poses = np.ascontiguousarray(network(inputs), np.float32)
        self._finish(call, address_of(poses))
        if memory[count * self._workspace.starts["overflowed"]]:
            raise CheckError(OVERFLOW)
        return poses, memory


def _readable(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array, None if array.dtype in _READABLE else np.float32)


def fastest_frontend(bundle: Bundle) -> MachineFrontend | Frontend:
    """The bundle's machine code, if this processor runs it and it agrees with NumPy here. Otherwise NumPy."""
    held = {artifact.code.instructions: artifact for artifact in bundle.manifest.lift_artifacts if artifact.code}
    try:
        artifact = next((held[name] for name in runnable_instructions() if name in held), None)
        if artifact is None:
            return bundle.frontend
        machine = MachineFrontend(bundle, artifact)
    except UnavailableError:
        return bundle.frontend
    drift_mm = frontend_errors_mm(machine.lift, bundle.frontend, bundle.probes[0][:_PROBES]).mean()
    if drift_mm <= artifact.budget_mm:
        return machine
    _log.warning("Not using %s, which drifts %.3g mm on the probe poses.", artifact.file, drift_mm)
    return bundle.frontend
