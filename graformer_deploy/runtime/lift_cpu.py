"""Pre-processing, post-processing and smoothing as a bundle's machine code, called as its manifest describes."""

import ctypes
from array import array
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence

import numpy as np

from graformer_deploy.bundle.entry_points import EntryPoint, Workspace
from graformer_deploy.errors import CheckError, UnavailableError
from graformer_deploy.motion.live_filter import FORGET_AFTER_S, Settings
from graformer_deploy.pose.frontend import OVERFLOW, LiftBatch, Lifts, Network
from graformer_deploy.runtime.machine_code import LoadedCode, address_of

_FLOAT32 = np.dtype(np.float32)
_READABLE = (_FLOAT32, np.dtype(np.float64))

# The arguments that this loader can give each function, and the sections that it reads.
_STRIDED = [
    f"{array}{fact}" for array in ("pixels", "scores") for fact in ("", "_itemsize", "_person_stride", "_point_stride")
]
_TABLE = ["table_rows", "table_points", "table_weights"]
_PER_PERSON = ["lens", "lens_stride", "left", "left_stride"]
_KNOWN = {
    "prepare": ["count", *_STRIDED, *_TABLE, *_PER_PERSON, "min_score", "inputs", "workspace"],
    "finish": ["count", "poses", "max_misfit", "workspace"],
    "locate": ["count", "poses", "workspace"],
    "smooth": ["count", "poses", "roots", "valid", "states", "time_s", *Settings._fields],
}
_SECTIONS = {"extent", "fault", "roots", "misfit", "seen", "valid", "overflowed"}


class MachineFrontend:
    """What `Frontend` does, in a few microseconds a call."""

    def __init__(self, code: LoadedCode, entry_points: Mapping[str, EntryPoint], joints: int) -> None:
        if not set(_KNOWN) <= set(entry_points):
            raise UnavailableError("the bundle's manifest does not describe its code")
        self._code, self._joints = code, joints
        self._prepare, self._finish, self._locate, self._smooth = (
            _bound(code, name, entry_points[name], known) for name, known in _KNOWN.items()
        )
        workspace = Workspace(entry_points["prepare"].workspace)
        if not set(workspace.starts) >= _SECTIONS:
            raise UnavailableError("the bundle's workspace lacks a section that this release reads")
        self._starts, self._bytes_each = workspace.starts, workspace.bytes_each
        self.new_track = ctypes.c_char * Workspace(entry_points["smooth"].workspace).bytes_each
        """Makes the smoother's state for one track. The address of ctypes' own memory is the quickest to get."""

    def poses(self, batch: LiftBatch, network: Network, max_misfit: float) -> np.ndarray:
        inputs, memory = self.prepare(batch)
        return self.finish(network(inputs), memory, max_misfit)

    def lift(self, batch: LiftBatch, network: Network, max_misfit: float) -> Lifts:
        inputs, memory = self.prepare(batch)
        return self.lifts(self.finish(network(inputs), memory, max_misfit), memory)

    def lift_and_survey(self, batch: LiftBatch, network: Network, max_misfit: float) -> tuple[Lifts, np.ndarray]:
        inputs, memory = self.prepare(batch)
        lifts = self.lifts(self.finish(network(inputs), memory, max_misfit), memory)
        return lifts, self.section(memory, "extent", _FLOAT32, 3)

    def locate(self, batch: LiftBatch, poses: np.ndarray) -> np.ndarray:
        (_, memory), poses = self.prepare(batch), np.ascontiguousarray(poses, _FLOAT32)
        self._locate({"count": len(poses), "poses": address_of(poses), "workspace": _start_of(memory)})
        return self.section(memory, "roots", _FLOAT32, 3).copy()

    def prepare(self, batch: LiftBatch) -> tuple[np.ndarray, bytearray]:
        """The network's inputs, and the workspace."""
        pixels, scores, table, lens, left, thresholds = batch
        count, width = len(pixels), pixels.shape[2]
        if pixels.dtype not in _READABLE or pixels.strides[2] != pixels.itemsize:
            pixels = np.ascontiguousarray(pixels, _FLOAT32)
        pixels_address = _first_address(pixels)
        if width == 3:
            scores, scores_address = pixels, pixels_address + 2 * pixels.itemsize
        elif scores is None:
            scores_address = 0
        else:
            scores = scores if scores.dtype in _READABLE else scores.astype(_FLOAT32)
            scores_address = _first_address(scores)
        inputs, memory = np.empty((count, self._joints, 2), _FLOAT32), bytearray(count * self._bytes_each)
        self._prepare(
            {
                "count": count,
                "pixels": pixels_address,
                "pixels_itemsize": pixels.itemsize,
                "pixels_person_stride": pixels.strides[0],
                "pixels_point_stride": pixels.strides[1],
                "scores": scores_address,
                "scores_itemsize": 0 if scores is None else scores.itemsize,
                "scores_person_stride": 0 if scores is None else scores.strides[0],
                "scores_point_stride": 0 if scores is None else scores.strides[1],
                "table_rows": len(table.points),
                "table_points": address_of(table.points),
                "table_weights": address_of(table.weights),
                "lens": address_of(lens),
                "lens_stride": 0 if len(lens) == 1 else lens.strides[0],
                "left": address_of(left),
                "left_stride": 0 if len(left) == 1 else left.strides[0],
                "min_score": thresholds.min_score,
                "inputs": address_of(inputs),
                "workspace": _start_of(memory),
            }
        )
        return inputs, memory

    def finish(self, output: np.ndarray, memory: bytearray, max_misfit: float) -> np.ndarray:
        """The poses, which may take the place of the network's output."""
        poses, count = np.ascontiguousarray(output, _FLOAT32), len(output)
        self._finish(
            {"count": count, "poses": address_of(poses), "max_misfit": max_misfit, "workspace": _start_of(memory)}
        )
        overflowed = count * self._starts["overflowed"]
        if memory.find(1, overflowed, overflowed + count) >= 0:
            raise CheckError(OVERFLOW)
        return poses

    def lifts(self, poses: np.ndarray, memory: bytearray) -> Lifts:
        """All that `finish` gave."""
        count, starts = len(poses), self._starts
        return Lifts(
            poses,
            np.ndarray((count, 3), _FLOAT32, memory, count * starts["roots"]),
            np.ndarray(count, bool, memory, count * starts["valid"]),
            np.ndarray((count, self._joints), bool, memory, count * starts["seen"]),
            np.ndarray(count, _FLOAT32, memory, count * starts["misfit"]),
        )

    def section(self, memory: bytearray, name: str, dtype: np.dtype | type, *shape: int) -> np.ndarray:
        count = len(memory) // self._bytes_each
        return np.ndarray((count, *shape), dtype, memory, count * self._starts[name])

    def smooth(
        self,
        poses: np.ndarray,
        roots: np.ndarray,
        valid: np.ndarray,
        states: Sequence[ctypes.Array | None],
        time_s: float,
        settings: Settings,
    ) -> None:
        """Change these contiguous arrays in place. `states` are from `new_track`, or None for no track."""
        addresses = array("Q", [0 if state is None else ctypes.addressof(state) for state in states])
        self._smooth(
            {
                "count": len(states),
                "poses": address_of(poses),
                "roots": address_of(roots),
                "valid": address_of(valid),
                "states": addresses.buffer_info()[0],
                "time_s": time_s,
                "min_cutoff_hz": settings.min_cutoff_hz,
                "beta": settings.beta,
                "height_m": settings.height_m,
            }
        )


class MachineSmoother:
    """What `Smoother` does, in place."""

    def __init__(self, frontend: MachineFrontend, settings: Settings) -> None:
        self._frontend, self._settings = frontend, settings
        self._tracks: dict[Hashable, tuple[float, ctypes.Array]] = {}  # each one's last time, and its state

    def update(self, lifts: Lifts, keys: Sequence[Hashable], time_s: float) -> None:
        """`keys` name each person's track, and do not repeat. None is no track."""
        tracks = {key: kept for key, kept in self._tracks.items() if 0 <= time_s - kept[0] <= FORGET_AFTER_S}
        states: list[ctypes.Array | None] = [None] * len(keys)
        for person, key in enumerate(keys):
            if key is not None:
                states[person] = state = tracks[key][1] if key in tracks else self._frontend.new_track()
                tracks[key] = time_s, state
        self._tracks = tracks
        if states:
            self._frontend.smooth(lifts.poses, lifts.roots, lifts.valid, states, time_s, self._settings)


def _bound(code: LoadedCode, name: str, entry: EntryPoint, known: Collection[str]) -> Callable[[Mapping], None]:
    """The function, taking its arguments by name."""
    function, in_order, pack = code.function(name, 1), entry.ordering(known), entry.record().pack
    return lambda arguments: function(pack(*in_order(arguments)))


def _first_address(values: np.ndarray) -> int:
    """Of an array that may have gaps."""
    return address_of(values) if values.flags.c_contiguous else values.ctypes.data


def _start_of(memory: bytearray) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))
