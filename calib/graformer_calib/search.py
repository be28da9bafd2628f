"""Which GEMMs stay in 16 bits, so that every evaluation slice drifts less than the budget."""

import bisect
import copy
import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from graformer_deploy.export.int8 import Int8Model
from graformer_deploy.model.folded import FoldedGraFormer
from graformer_deploy.pose.metrics import joint_errors_mm
from graformer_deploy.pose.synthetic.slices import Sample

# One video shows a narrow part of a slice, so the slice's mean must leave a margin. This one, in standard
# deviations from person to person, was set from eight real clips. The tests hold it to six others.
_MARGIN_DEVIATIONS = 0.75
_RANKING_POSES = 64
_HALF_POSES = 48  # FP16 is slow on a CPU


@dataclass(frozen=True)
class Choice:
    """What a search found."""

    int8: Int8Model
    floats: FoldedGraFormer
    """The model that it was made from."""
    sensitivity_mm: dict[str, float]
    """By GEMM: the hardest slice's drift with only that one in 8 bits."""
    drift_by_kind_mm: dict[str, float]
    within_budget: bool
    """If not, nothing is, and `int8` has only its least harmful GEMM in 8 bits."""


class Judge:
    """Measures drift on held-out people, one slice at a time."""

    def __init__(self, model: FoldedGraFormer, held_out: Sample) -> None:
        self._inputs = held_out.by_slice(held_out.inputs)
        self.poses = model.run(held_out.inputs)
        self._expected = held_out.by_slice(self.poses)
        self.slices = list(self._inputs)

    def drifts_mm(self, model: Int8Model | FoldedGraFormer, slice_name: str, count: int | None = None) -> np.ndarray:
        """The mean drift of each person of this slice, or of the first `count`."""
        poses = model.run(self._inputs[slice_name][:count])
        return joint_errors_mm(poses, self._expected[slice_name][:count]).mean(axis=1)


def choose(floats: FoldedGraFormer, all_int8: Int8Model, judge: Judge, budget_mm: float) -> Choice:
    """Take GEMMs of `all_int8` back to those of `floats`, the most harmful first, until the budget holds."""
    first_trial = _Trial(all_int8, judge)
    hardest_first = sorted(judge.slices, key=first_trial.mean_mm, reverse=True)
    hardest = hardest_first[0]
    half_mm = float(judge.drifts_mm(floats.in_half(), hardest, _HALF_POSES).mean())

    gemms = floats.gemms()
    sensitivity_mm = {
        name: float(judge.drifts_mm(with_only([name], all_int8, floats), hardest, _RANKING_POSES).mean())
        for name in gemms
    }

    def harm(name: str) -> float:
        """For each multiplication that it speeds up. Rounding errors are independent, so drifts add as squares."""
        return sensitivity_mm[name] ** 2 / gemms[name].weight.numel()

    ranking = sorted(gemms, key=harm, reverse=True)
    trials = {0: first_trial}  # by how many GEMMs are kept in 16 bits

    def holds(kept: int) -> bool:
        if kept not in trials:
            trials[kept] = _Trial(with_only(ranking[kept:], all_int8, floats), judge)
        return all(math.hypot(trials[kept].bound_mm(slice_name), half_mm) <= budget_mm for slice_name in hardest_first)

    fewest_kept = 0 if holds(0) else bisect.bisect_left(range(len(ranking)), True, lo=1, key=holds)
    best = trials[min(fewest_kept, len(ranking) - 1)]
    return Choice(
        best.int8,
        floats,
        sensitivity_mm,
        {slice_name: math.hypot(best.mean_mm(slice_name), half_mm) for slice_name in judge.slices},
        within_budget=fewest_kept < len(ranking),
    )


class _Trial:
    """One choice of GEMMs. Each slice is run when it is first asked about, since a failure needs only one."""

    def __init__(self, int8: Int8Model, judge: Judge) -> None:
        self.int8, self._judge = int8, judge
        self._measured: dict[str, np.ndarray] = {}

    def mean_mm(self, slice_name: str) -> float:
        return float(self._drifts_mm(slice_name).mean())

    def bound_mm(self, slice_name: str) -> float:
        """A mean drift that a video of such people is unlikely to exceed."""
        drifts = self._drifts_mm(slice_name)
        return float(drifts.mean() + _MARGIN_DEVIATIONS * drifts.std())

    def _drifts_mm(self, slice_name: str) -> np.ndarray:
        if slice_name not in self._measured:
            self._measured[slice_name] = self._judge.drifts_mm(self.int8, slice_name)
        return self._measured[slice_name]


def with_only(names: Collection[str], all_int8: Int8Model, floats: FoldedGraFormer) -> Int8Model:
    """The float model, with these GEMMs as they are in `all_int8`."""
    model = copy.deepcopy(floats)
    gemms, rounded = model.gemms(), all_int8.model.gemms()
    for name in names:
        gemms[name].load_state_dict(rounded[name].state_dict())
    return Int8Model(model, all_int8.quantiser, {name: all_int8.weight_scales[name] for name in names})
