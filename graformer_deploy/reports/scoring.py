"""Running totals of poses' drift from the FP32 network and error from the truth, for `check` and `bench`."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.util import find_spec

import numpy as np

from graformer_deploy.bundle.directory import CHECKPOINT, Bundle, graph_name
from graformer_deploy.errors import InputError, UnavailableError
from graformer_deploy.pose.examples import make_examples
from graformer_deploy.pose.metrics import aligned_errors_mm, joint_errors_mm
from graformer_deploy.pose.people import People
from graformer_deploy.pose.synthetic.slices import Sample

_PIECE_POSES = 4096  # judged at a time, so that memory does not grow with the file
_WORST_JOINTS = 3
_EVERY_ROW = slice(None)


@dataclass(frozen=True)
class Piece:
    """Some of the people who are scored."""

    sample: Sample
    truth: np.ndarray | None = None
    """(N, J, 3), or only the first joints if the rest have no labels."""

    def errors_mm(self, poses: np.ndarray, rows: slice = _EVERY_ROW) -> tuple[np.ndarray, np.ndarray]:
        """The errors whose means are the MPJPE and the P-MPJPE of poses for these rows."""
        assert self.truth is not None
        labelled, truth = poses[:, : self.truth.shape[1]], self.truth[rows]
        return joint_errors_mm(labelled, truth), aligned_errors_mm(labelled, truth)


class Errors:
    """Running totals of errors (N, J)."""

    def __init__(self) -> None:
        self.poses = 0
        self.largest_mm = 0.0
        self._sum_by_joint_mm = np.zeros(1)

    def add(self, errors_mm: np.ndarray) -> None:
        self.poses += len(errors_mm)
        self.largest_mm = float(np.maximum(self.largest_mm, errors_mm.max()))
        self._sum_by_joint_mm = self._sum_by_joint_mm + errors_mm.sum(axis=0)

    @property
    def mean_mm(self) -> float:
        return float(self._sum_by_joint_mm.mean() / self.poses)

    def worst_joints(self, names: tuple[str, ...]) -> dict[str, float]:
        means_mm = self._sum_by_joint_mm / self.poses
        return {names[joint]: float(means_mm[joint]) for joint in np.argsort(-means_mm)[:_WORST_JOINTS]}


class Score:
    """One backend's poses so far. A change is from the FP32 network's error on the same people."""

    def __init__(self) -> None:
        self.drift, self.error, self.aligned_error = Errors(), Errors(), Errors()
        self.change, self.aligned_change = Errors(), Errors()
        self.drift_by_slice: dict[str, Errors] = defaultdict(Errors)

    @property
    def labelled(self) -> bool:
        return self.error.poses == self.drift.poses


class Judge:
    """Scores poses for one piece, given the FP32 network's."""

    def __init__(self, piece: Piece, reference: np.ndarray) -> None:
        self.reference, self._piece = reference, piece
        is_scored = piece.truth is not None and np.isfinite(reference).all()
        self._reference_errors_mm = piece.errors_mm(reference) if is_scored else None

    def add(self, score: Score, poses: np.ndarray, rows: slice = _EVERY_ROW) -> None:
        drift_mm = joint_errors_mm(poses, self.reference[rows])
        score.drift.add(drift_mm)
        for slice_name, in_slice_mm in self._piece.sample[rows].by_slice(drift_mm).items():
            score.drift_by_slice[slice_name].add(in_slice_mm)
        if self._reference_errors_mm is None or not np.isfinite(poses).all():
            return
        error_mm, aligned_mm = self._piece.errors_mm(poses, rows)
        reference_mm, aligned_reference_mm = self._reference_errors_mm
        score.error.add(error_mm)
        score.aligned_error.add(aligned_mm)
        score.change.add(error_mm - reference_mm[rows])
        score.aligned_change.add(aligned_mm - aligned_reference_mm[rows])


def can_run_checkpoint(bundle: Bundle) -> bool:
    """A device may have no torch, and a stripped bundle has no checkpoint."""
    return CHECKPOINT in bundle.files and find_spec("torch") is not None


def reference_network(bundle: Bundle) -> tuple[str, Callable[[np.ndarray], np.ndarray]]:
    """What drift is measured from, and its name."""
    if can_run_checkpoint(bundle):
        from graformer_deploy.model.checkpoint import network_in

        return "the unfolded FP32 network", network_in(bundle).run
    if graph_name("fp32") not in bundle.files or not find_spec("onnxruntime"):
        raise UnavailableError("scoring data needs a whole bundle, and torch or ONNX Runtime")
    from graformer_deploy.runtime.onnxruntime import OnnxRunner

    return "the FP32 ONNX graph", OnnxRunner(bundle.files[graph_name("fp32")], threads=1).run


def data_pieces(bundle: Bundle, data: People, as_lifted: bool = True) -> Iterator[Piece]:
    """A stretch of the file in which nobody is usable is passed over, unless all of it is like that."""
    refusal, any_usable = InputError(f"{data.name} holds no poses"), False
    for first in range(0, len(data), _PIECE_POSES):
        try:
            examples = make_examples(data[first : first + _PIECE_POSES], bundle.frontend, as_lifted)
        except InputError as error:
            refusal = error
            continue
        any_usable = True
        truth = None if data.positions_m is None else examples.targets(bundle.manifest.skeleton)
        yield Piece(Sample.of(examples.inputs, ""), truth)
    if not any_usable:
        raise refusal
